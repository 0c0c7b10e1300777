//go:build deploy

package deploy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

const (
	nodeUnit   = "requorum.service"
	workerUnit = "requorum-worker.service"
	// maxExposure is in tenths, on the scale of systemd-analyze security: 0 is the safest, and 100 a unit with no hardening.
	maxExposure = "20"
)

// verifyUnits reads files only. The installed program, which systemd looks for, is replaced by the one under test.
func verifyUnits(t *testing.T, deploy string) (err error) {
	for _, unit := range []string{nodeUnit, workerUnit} {
		path := filepath.Join(t.TempDir(), unit)
		write(t, path, replace(t, read(t, deploy, "systemd", unit), "/usr/local/bin/requorum", testcluster.Executable(t, "requorum")))
		require.NoError(t, os.Chmod(path, 0o644))
		verified := execute(t, nil, "systemd-analyze", "verify", path)
		if strings.Contains(verified.Stderr, unit) { // It only warns of a key or value that it does not know.
			err = errors.Join(err, errors.New(verified.Stderr))
		}
		err = errors.Join(err, failure(verified), failure(execute(t, nil, "systemd-analyze", "security", "--offline=true", "--threshold="+maxExposure, path)))
	}
	return err
}

func verifyUsers(t *testing.T, deploy string) error {
	return failure(execute(t, nil, "systemd-sysusers", "--dry-run", "--root", t.TempDir(), filepath.Join(deploy, "systemd", "sysusers.conf")))
}

// install puts a unit's command and a config file on a machine, and issues its certificate.
func install(t *testing.T, m *machine, unit, kind, config, role string, laptop *machine) {
	m.mounts = []string{"/etc/requorum", "/var/lib/requorum"}
	m.command = strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(read(t, repository, "deploy/systemd", unit))[1])
	write(t, m.path("/etc/requorum/"+kind+".yaml"), m.rewrite(config))
	succeed(t, laptop.run("requorum", "certs", "issue", m.host, "--role", role, "--host", m.host, "--ca", laptop.path("ca"), "-o", m.path("/etc/requorum/"+kind)))
}

// startNode makes the three changes that node.yaml asks for.
func startNode(t *testing.T, m *machine, name, zone string, laptop *machine) {
	config := replace(t, read(t, repository, "deploy/systemd/node.yaml"), "name: n1\n  zone: a\n  advertise: n1.internal",
		fmt.Sprintf("name: %s\n  zone: %s\n  advertise: %s", name, zone, m.host))
	install(t, m, nodeUnit, "node", config, "node", laptop)
	write(t, m.path("/etc/requorum/node/passwords"), testcluster.Password)
	write(t, m.path("/etc/requorum/node/http-passwords"), testcluster.Password)
	m.start()
}

func TestSystemdUnitsSurviveTwoDeadNodes(t *testing.T) {
	need(t, "temporal", "redis-server")
	s := newSite(t)
	laptop := s.add("laptop")
	succeed(t, laptop.run("requorum", "certs", "init", "--ca", laptop.path("ca")))
	runStoreCA := startServices(t, s.add("temporal.internal"), s.add("redis.internal"), "default")
	d := &drill{t: t, nodes: map[string]*machine{}, ca: read(t, laptop.path("ca/ca.crt")), password: testcluster.Password}
	for i := range 5 {
		d.nodes[fmt.Sprint("n", i+1)] = s.add(fmt.Sprintf("n%d.internal", i+1))
	}
	for i := range 5 {
		name := fmt.Sprint("n", i+1)
		startNode(t, d.nodes[name], name, zoneOf(i), laptop)
	}
	workers := []*machine{s.add("w1.internal"), s.add("w2.internal")}
	for _, m := range workers {
		install(t, m, workerUnit, "worker", read(t, repository, "deploy/systemd/worker.yaml"), "operator", laptop)
		write(t, m.path("/etc/requorum/worker/run-store-ca.crt"), runStoreCA)
		write(t, m.path("/etc/requorum/worker/run-store-password"), runStorePassword)
		m.start()
	}
	d.operator, d.program = workers[0], []string{"requorum", "--config", "/etc/requorum/worker.yaml"}
	testcluster.Await(t, func() error { return failure(d.requorum("init")) })
	for _, m := range workers {
		m.awaitReady("8400")
	}

	d.fill()
	d.killTwo()
	d.recoverAll()
	d.rejoinEmpty()
	for _, m := range []*machine{d.operator, d.nodes["n1"]} {
		require.NoError(t, m.Terminate(), "systemctl stop would leave %s failed", m.host)
	}
}
