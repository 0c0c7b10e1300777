//go:build deploy

package deploy

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/testcluster"
)

var (
	ownAddress  = regexp.MustCompile(`\b(0\.0\.0\.0|127\.0\.0\.1)\b`)
	hostAndPort = regexp.MustCompile(`\b([a-z0-9][a-z0-9.-]*):(\d{4,5})\b`)
	barePort    = regexp.MustCompile(`(?i)(port[:= \x00]+)(\d{4,5})\b`)
	bareHosts   = regexp.MustCompile(`(--(?:host|endpoint)[ \x00]'?)([a-z0-9*.,-]+)`)
)

// site gives each host of a deployment a loopback address of its own, and each port number a free one.
type site struct {
	t        *testing.T
	dir      string
	machines map[string]*machine
	ports    map[string]string
	reserved process.Ports
}

func newSite(t *testing.T) *site {
	dir, err := os.MkdirTemp("", "requorum-deploy-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o711)) // PostgreSQL runs as another user.
	s := &site{t: t, dir: dir, machines: map[string]*machine{}, ports: map[string]string{}}
	t.Cleanup(func() {
		s.stop()
		s.reserved.Release()
		for _, m := range s.machines {
			if t.Failed() && m.Process != nil {
				t.Logf("%s ends:\n%s", m.host, process.Tail(m.log(), 2000))
			}
		}
		require.NoError(t, os.RemoveAll(dir))
	})
	return s
}

func (s *site) stop() {
	for _, m := range s.machines {
		if m.Process != nil && m.clean {
			_ = m.Terminate() // It may have exited already.
		} else if m.Process != nil {
			m.Kill()
		}
	}
}

// machine stands for a container, a pod or a host.
type machine struct {
	// Process is nil until the first start.
	*process.Process

	site           *site
	host, ip, root string
	// mounts are the paths that are moved to below root.
	mounts []string
	// command and env are as the deployment's files give them.
	command, env []string
	// clean is for a program with children, which SIGKILL would leave behind.
	clean bool
}

func (s *site) add(host string) *machine {
	m := &machine{site: s, host: host, ip: fmt.Sprint("127.0.1.", len(s.machines)+1), root: filepath.Join(s.dir, host)}
	require.NoError(s.t, os.Mkdir(m.root, 0o755))
	s.machines[host] = m
	return m
}

func (s *site) port(number string) string {
	if s.ports[number] == "" {
		free, err := s.reserved.Reserve(1)
		require.NoError(s.t, err)
		s.ports[number] = fmt.Sprint(free[0].Port())
	}
	return s.ports[number]
}

// resolve returns the addresses of the machines that match a name, which may be a wildcard.
func (s *site) resolve(name string) (ips []string) {
	for _, host := range slices.Sorted(maps.Keys(s.machines)) {
		if matches, _ := path.Match(name, host); matches || name == s.machines[host].ip {
			ips = append(ips, s.machines[host].ip)
		}
	}
	return ips
}

func (m *machine) address(port string) string { return m.ip + ":" + m.site.port(port) }
func (m *machine) log() string                { return m.root + ".log" }
func (m *machine) path(inside string) string  { return filepath.Join(m.root, inside) }

// mount makes a file or folder appear at a path of the machine.
func (m *machine) mount(source, target string) {
	require.NoError(m.site.t, os.MkdirAll(filepath.Dir(m.path(target)), 0o755))
	require.NoError(m.site.t, os.Symlink(source, m.path(target)))
	m.mounts = append(m.mounts, target)
}

// rewrite changes hosts, ports and paths, and nothing else. An address that is not of the site fails the test.
func (m *machine) rewrite(text string) string {
	s := m.site
	text = ownAddress.ReplaceAllString(text, m.ip)
	text = substitute(hostAndPort, text, func(host, port string) string {
		ips := s.resolve(host)
		require.Len(s.t, ips, 1, "%s names %s:%s, which is not part of the deployment", m.host, host, port)
		return ips[0] + ":" + s.port(port)
	})
	text = substitute(barePort, text, func(key, port string) string { return key + s.port(port) })
	text = substitute(bareHosts, text, func(flag, list string) string {
		names := strings.Split(list, ",")
		for i, name := range names {
			if ips := s.resolve(name); len(ips) > 0 {
				names[i] = strings.Join(ips, ",")
			}
		}
		return flag + strings.Join(names, ",")
	})
	for _, target := range m.mounts {
		text = regexp.MustCompile(`(^|[\s\x00="'\[])(`+regexp.QuoteMeta(target)+`)\b`).ReplaceAllString(text, "${1}"+m.root+"${2}")
	}
	return text
}

func substitute(pattern *regexp.Regexp, text string, with func(first, second string) string) string {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		groups := pattern.FindStringSubmatch(match)
		return with(groups[1], groups[2])
	})
}

// prepare rewrites a command, and returns it with the machine's environment, in which requorum is the one under test.
func (m *machine) prepare(command []string) (rewritten, env []string) {
	executable := testcluster.Executable(m.site.t, "requorum")
	rewritten = strings.Split(m.rewrite(strings.Join(command, "\x00")), "\x00")
	if filepath.Base(rewritten[0]) == "requorum" {
		rewritten[0] = executable
	}
	env = []string{"PATH=" + filepath.Dir(executable) + ":" + os.Getenv("PATH"), "HOME=" + m.root}
	for _, variable := range m.env {
		env = append(env, m.rewrite(variable))
	}
	return rewritten, env
}

func (m *machine) start() {
	command, env := m.prepare(m.command)
	var err error
	m.Process, err = process.Spec{Path: command[0], Args: command[1:], Env: env, Log: m.log()}.Start()
	require.NoError(m.site.t, err)
}

// run runs another command on the machine, to its end.
func (m *machine) run(command ...string) testcluster.Result {
	command, env := m.prepare(command)
	return execute(m.site.t, env, command...)
}

// complete runs a job that is restarted until it succeeds.
func (m *machine) complete() {
	testcluster.Await(m.site.t, func() error { return failure(m.run(m.command...)) })
}

// awaitReady restarts the process if it exits, as a worker does that starts before its run store.
func (m *machine) awaitReady(port string) {
	testcluster.Await(m.site.t, func() error {
		if !m.Running() {
			m.start()
		}
		_, err := get("https://" + m.address(port) + "/readyz")
		return err
	})
}

// get is like the kubelet, which shows no certificate and checks none.
func get(url string) (body []byte, err error) {
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: testcluster.Patience}).Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", url, response.Status, body)
	}
	return body, err
}

const runStorePassword = "password-of-the-run-store"

// startServices starts what Kubernetes and systemd expect to exist: the development server of Temporal's CLI,
// and a Redis with TLS and a password. It returns the CA of that Redis.
func startServices(t *testing.T, temporal, redis *machine, namespace string) (ca string) {
	temporal.ip = process.Loopback.String() // Its services look for one another there, whatever --ip says.
	temporal.command = []string{"temporal", "server", "start-dev", "--headless", "--ip", "0.0.0.0", "--port", "7233", "--namespace", namespace}
	temporal.start()
	succeed(t, redis.run("requorum", "certs", "init", "--ca", redis.path("ca")))
	succeed(t, redis.run("requorum", "certs", "issue", "redis", "--role", "read-only", "--host", redis.host, "--ca", redis.path("ca"), "-o", redis.root))
	redis.command = []string{
		"redis-server", "--bind", "0.0.0.0", "--port", "0", "--tls-port", "6379", "--dir", redis.root, "--requirepass", runStorePassword,
		"--tls-auth-clients", "no", "--tls-cert-file", redis.path("tls.crt"), "--tls-key-file", redis.path("tls.key"),
	}
	redis.start()
	return read(t, redis.path("ca.crt"))
}
