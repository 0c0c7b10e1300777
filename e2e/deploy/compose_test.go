//go:build deploy

package deploy

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/authority"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

// service is as `docker compose config` prints it.
type service struct {
	Image, User, Restart string
	Entrypoint, Command  []string
	Environment          map[string]string
	Profiles             []string
	CapAdd               []string                              `json:"cap_add"`
	DependsOn            map[string]struct{ Condition string } `json:"depends_on"`
	Healthcheck          struct{ Test []string }
	Networks             map[string]json.RawMessage
	Volumes              []struct{ Type, Source, Target string }
	Ports                []struct {
		HostIP    string `json:"host_ip"`
		Target    json.Number
		Published string
	}
}

// composeConfig needs no engine, and is pointed away from any.
func composeConfig(t *testing.T, deploy string) testcluster.Result {
	return execute(t, []string{"DOCKER_HOST=unix://" + filepath.Join(deploy, "none")},
		"docker-compose", "--file", filepath.Join(deploy, "compose", "compose.yaml"), "--profile", "*", "config", "--format", "json")
}

func composeServices(t *testing.T) map[string]service {
	need(t, "docker-compose")
	return testcluster.Decode[struct{ Services map[string]service }](t, succeed(t, composeConfig(t, filepath.Join(repository, "deploy")))).Services
}

// imageEntrypoint is that of the Dockerfile.
func imageEntrypoint(t *testing.T) (entrypoint []string) {
	line := regexp.MustCompile(`(?m)^ENTRYPOINT (.*)`).FindStringSubmatch(read(t, repository, "deploy", "Dockerfile"))
	require.NoError(t, json.Unmarshal([]byte(line[1]), &entrypoint))
	return entrypoint
}

// stack does with processes what Compose does with containers.
type stack struct {
	*site
	services map[string]service
	started  map[string]bool
}

func newStack(t *testing.T) *stack {
	need(t, "redis-server", "redis-cli", "prometheus", "jaeger", "temporal", "temporal-server", "temporal-sql-tool", "ui-server", "initdb", "postgres", "pg_isready", "setpriv")
	if os.Geteuid() != 0 {
		testneed.Lacks(t, "only root can hand secrets to other users, as the setup service does")
	}
	s := &stack{services: composeServices(t), site: newSite(t)}
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		s.add(name)
	}
	for _, match := range regexp.MustCompile(`membershipPort: (\d+)`).FindAllStringSubmatch(read(t, repository, "deploy/compose/temporal.yaml"), -1) {
		s.ports[match[1]] = smallPort(t)
	}
	for name, service := range s.services {
		m := s.machines[name]
		for key, value := range service.Environment {
			m.env = append(m.env, key+"="+value)
		}
		s.mountVolumes(m, service)
		m.command = slices.Concat(s.entrypoint(m, service), service.Command)
	}
	return s
}

// smallPort fits the smallint in which Temporal keeps it. It is held on 127.0.0.1, which no service of the stack uses.
func smallPort(t *testing.T) string {
	const first, tries = 21000, 100
	for port := first; port < first+tries; port++ {
		if held, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			t.Cleanup(func() { require.NoError(t, held.Close()) })
			return fmt.Sprint(port)
		}
	}
	require.FailNow(t, "no small port is free")
	return ""
}

func (s *stack) volume(name string) string { return filepath.Join(s.dir, "volumes", name) }

func (s *stack) mountVolumes(m *machine, service service) {
	files := map[string]string{}
	for _, volume := range service.Volumes {
		holder, isSecret := strings.CutSuffix(volume.Source, "-secrets")
		switch {
		case volume.Type == "bind":
			files[volume.Target] = read(s.t, volume.Source)
			m.mounts = append(m.mounts, volume.Target)
		case m.host == "setup": // Its volumes are kept in place, since chown would not follow links to them.
			require.NoError(s.t, os.MkdirAll(m.path(volume.Target), 0o755))
			m.mounts = append(m.mounts, "/"+strings.Split(volume.Target, "/")[1])
		case isSecret:
			m.mount(s.secrets(holder), volume.Target)
		default:
			require.NoError(s.t, os.MkdirAll(s.volume(volume.Source), 0o755))
			m.mount(s.volume(volume.Source), volume.Target)
		}
	}
	for target, content := range files {
		write(s.t, m.path(target), m.rewrite(content))
	}
}

// secrets is the folder of a holder's volume, which setup must mount.
func (s *stack) secrets(holder string) string {
	for _, volume := range s.services["setup"].Volumes {
		if volume.Source == holder+"-secrets" {
			return s.machines["setup"].path(volume.Target)
		}
	}
	require.FailNow(s.t, "setup does not fill the secrets of "+holder)
	return ""
}

// entrypoint is the service's own, or else stands in for that of its image.
func (s *stack) entrypoint(m *machine, service service) []string {
	image, _, _ := strings.Cut(service.Image, ":")
	switch {
	case m.host == "setup":
		capabilities := strings.ToLower("--bounding-set=-all,+" + strings.Join(service.CapAdd, ",+"))
		return append([]string{"setpriv", capabilities}, service.Entrypoint...)
	case service.Entrypoint != nil:
		return service.Entrypoint
	case image == "requorum":
		return imageEntrypoint(s.t)
	case image == "postgres":
		m.clean = true
		return []string{"sh", "-ec", postgresImage, "sh", "/var/lib/postgresql/data"}
	case image == "temporalio/ui":
		module := succeed(s.t, execute(s.t, nil, "go", "-C", repository+"/tools/temporal", "list", "-m", "-f", "{{.Dir}}", "github.com/temporalio/ui-server/v2"))
		write(s.t, m.path("config/docker.yaml"), read(s.t, strings.TrimSpace(module.Stdout), "config/docker.yaml")+"\nhost: "+m.ip+"\n")
		return []string{"ui-server", "--root", m.root, "--env", "docker", "start"}
	}
	return map[string][]string{"jaegertracing/jaeger": {"jaeger"}, "prom/prometheus": {"prometheus"}}[image]
}

// postgresImage does what the official image does with the same variables.
const postgresImage = `cd "$1"; chown nobody .; chmod 700 .
unprivileged='setpriv --reuid nobody --regid nogroup --clear-groups --pdeathsig keep'
if [ ! -e PG_VERSION ]; then
	install -o nobody "$POSTGRES_PASSWORD_FILE" ../postgres-password
	$unprivileged initdb -D . --no-sync --auth scram-sha-256 --username "$POSTGRES_USER" --pwfile ../postgres-password
	echo "host all all all scram-sha-256" >>pg_hba.conf
fi
exec $unprivileged postgres -D . -k '' -h 0.0.0.0 --port=5432`

// up starts every service that has no profile, each after those that it depends on.
func (s *stack) up() {
	s.started = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		if len(s.services[name].Profiles) == 0 {
			s.start(name)
		}
	}
	s.machines["worker-1"].awaitReady("8400")
	s.machines["worker-2"].awaitReady("8400")
}

func (s *stack) start(name string) {
	if s.started[name] {
		return
	}
	s.started[name] = true
	for other, wanted := range s.services[name].DependsOn {
		s.start(other)
		switch m := s.machines[other]; wanted.Condition {
		case "service_completed_successfully":
			require.NoError(s.t, m.Wait(), other)
		case "service_healthy":
			testcluster.Await(s.t, func() error { return failure(m.run(s.services[other].Healthcheck.Test[1:]...)) })
		}
	}
	if strings.HasPrefix(s.services[name].Restart, "on-failure") {
		s.machines[name].complete()
	} else {
		s.machines[name].start()
	}
}

// await polls a page on a port that the stack publishes, until it has each of these texts so many times.
func (s *stack) await(published, path string, wanted map[string]int) {
	var url string
	for name, service := range s.services {
		for _, port := range service.Ports {
			if port.Published == published {
				url = "http://" + s.machines[name].address(port.Target.String()) + path
			}
		}
	}
	require.NotEmpty(s.t, url, "port %s is not published", published)
	testcluster.Await(s.t, func() error {
		body, err := get(url)
		for text, count := range wanted {
			if found := strings.Count(string(body), text); err == nil && found < count {
				err = fmt.Errorf("%s has %s %d times, not %d: %.3000s", url, text, found, count, body)
			}
		}
		return err
	})
}

func TestComposeStackSurvivesTwoDeadNodes(t *testing.T) {
	s := newStack(t)
	s.up()
	d := &drill{
		t: t, nodes: s.machines, operator: s.machines["requorum"], program: s.machines["requorum"].command,
		ca: read(t, s.secrets("n1"), "cluster/ca.crt"), serverName: "localhost", password: read(t, s.secrets("n1"), "passwords"),
	}
	d.fill()
	s.await("9090", "/api/v1/targets", map[string]int{`"health":"up"`: 7})

	d.killTwo()
	s.await("9090", "/api/v1/alerts", map[string]int{"RequorumNodeDown": 2, "RequorumQueuesUnavailable": 1})
	recovery := d.recoverAll()
	s.await("16686", "/api/traces/"+recovery.TraceID, map[string]int{`"requorum"`: 1, `"requorum-worker"`: 1, `"requorum-node"`: 1})
	d.rejoinEmpty()
	s.checkSecrets()

	t.Log("Down and up again: the same secrets, messages and runs. An expired certificate is renewed.")
	s.stop()
	expired := filepath.Join(s.secrets("n3"), "cluster")
	expire(t, expired, s.machines["setup"].path("authority/cluster"))
	s.up()
	succeed(t, d.requorum("certs", "show", expired))
	d.awaitHealthy()
	d.checkLedger()
	s.await("8233", "/api/v1/namespaces/requorum/workflows/"+recovery.ID, map[string]int{"WORKFLOW_EXECUTION_STATUS_COMPLETED": 1})
	s.checkSecrets()
}

func (s *stack) checkSecrets() {
	for name, service := range s.services {
		if secrets := s.machines[name].path("/secrets"); slices.Contains(s.machines[name].mounts, "/secrets") && service.User != "" {
			s.requireOwner(secrets, service.User)
		}
	}
	for _, file := range []string{"passwords", "http-passwords", "redis-password", "postgres-password"} {
		password := strings.TrimSpace(read(s.t, s.machines["setup"].path("authority"), file))
		require.Len(s.t, password, 32)
		for _, m := range s.machines {
			if m.Process != nil {
				arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", m.PID())) // A job has none.
				require.NotContains(s.t, read(s.t, m.log())+string(arguments), password, m.host)
			}
		}
	}

	operator, readOnly := s.machines["requorum"], filepath.Join(s.secrets("prometheus"), "cluster")
	succeed(s.t, operator.run("requorum", "runs", "list"))
	for _, shown := range [][2]string{{"", ""}, {readOnly + "/tls.crt", readOnly + "/tls.key"}} {
		result := operator.run("env", "TEMPORAL_TLS_CLIENT_CERT_PATH="+shown[0], "TEMPORAL_TLS_CLIENT_KEY_PATH="+shown[1], "requorum", "runs", "list")
		require.Equal(s.t, 1, result.Status, result.String())
	}
	ping := operator.run("redis-cli", "-u", "rediss://redis:6379", "--cacert", "/secrets/services/ca.crt",
		"--cert", "/secrets/services/tls.crt", "--key", "/secrets/services/tls.key", "ping")
	require.Contains(s.t, ping.Stdout, "NOAUTH", ping.String())
}

// requireOwner requires everything in a folder to be that user's, and nobody else's to read.
func (s *stack) requireOwner(folder, user string) {
	require.NoError(s.t, fs.WalkDir(os.DirFS(folder), ".", func(path string, _ fs.DirEntry, err error) error {
		require.NoError(s.t, err)
		info, err := os.Stat(filepath.Join(folder, path))
		require.NoError(s.t, err)
		owner, _, _ := strings.Cut(user, ":")
		require.Equal(s.t, owner, fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid), "%s/%s", folder, path)
		require.True(s.t, path == "." || info.Mode().Perm()&0o077 == 0, "%s/%s", folder, path)
		return nil
	}))
}

func TestComposeExposesLittle(t *testing.T) {
	services := composeServices(t)
	for name, service := range services {
		for _, port := range service.Ports {
			require.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		require.Regexp(t, `^requorum:local$|:v?\d+\.\d+`, service.Image, name)
		if name != "setup" && name != "postgres" {
			require.Regexp(t, `^[1-9]`, service.User, name)
			require.Empty(t, service.CapAdd, name)
		}
	}
	for from, to := range map[string][]string{
		"worker-1": {"n1", "temporal", "redis", "jaeger"}, "requorum": {"n1", "temporal", "jaeger"}, "init": {"n1"}, "n1": {"n2", "jaeger"},
		"prometheus": {"n1", "worker-1"}, "temporal": {"postgres", "temporal-ui", "temporal-namespace"}, "temporal-schema": {"postgres"},
	} {
		for _, other := range to {
			require.True(t, shareNetwork(services[from], services[other]), "%s cannot reach %s", from, other)
		}
	}
	require.False(t, shareNetwork(services["prometheus"], services["temporal-ui"]))
}

func shareNetwork(one, other service) bool {
	for network := range one.Networks {
		if _, shared := other.Networks[network]; shared {
			return true
		}
	}
	return false
}

// expire replaces a holder's certificate with one whose life has ended.
func expire(t *testing.T, folder, ca string) {
	signer, err := tls.LoadX509KeyPair(filepath.Join(ca, "ca.crt"), filepath.Join(ca, "ca.key"))
	require.NoError(t, err)
	held, err := authority.Read(folder)
	require.NoError(t, err)
	held.Certificate.NotAfter = time.Now().Add(-time.Second)
	signed, err := x509.CreateCertificate(rand.Reader, held.Certificate, signer.Leaf, held.Certificate.PublicKey, signer.PrivateKey)
	require.NoError(t, err)
	write(t, filepath.Join(folder, "tls.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})))
}
