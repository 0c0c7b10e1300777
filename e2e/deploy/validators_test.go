//go:build deploy

package deploy

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// damage is a change to a file that a validator must refuse, with words from its complaint.
type damage struct{ file, old, replacement, complaint string }

var validators = map[string]struct {
	validate func(t *testing.T, deploy string) error
	damages  []damage
}{
	"docker-compose": {func(t *testing.T, deploy string) error { return failure(composeConfig(t, deploy)) }, []damage{
		{"compose/compose.yaml", "network_mode:", "network_mod:", "network_mod"},
		{"compose/compose.yaml", "  n3-data:\n", "", "undefined volume n3-data"},
		{"compose/compose.yaml", "depends_on: [temporal]", "depends_on: [temporary]", "temporary"},
	}},
	"kubectl": {verifyManifests, []damage{
		{"kubernetes/nodes.yaml", "publishNotReadyAddresses", "publishNotreadyAddresses", "unknown field"},
		{"kubernetes/nodes.yaml", "policy/v1", "policy/v1beta1", "v1beta1"},
		{"kubernetes/workers.yaml", "memory: 1Gi", "memory: 1GB", "quantities"},
		{"kubernetes/kustomization.yaml", "secrets/node/tls.key", "secrets/node/key", "secrets/node/key"},
	}},
	"systemd-analyze": {verifyUnits, []damage{
		{"systemd/requorum.service", "ProtectHome=", "ProtectHomes=", "ProtectHomes"},
		{"systemd/requorum-worker.service", "Restart=on-failure", "Restart=often", "often"},
		{"systemd/requorum.service", "CapabilityBoundingSet=\n", "", "exposure"},
	}},
	"systemd-sysusers": {verifyUsers, []damage{{"systemd/sysusers.conf", "u requorum-worker", "x requorum-worker", "Unknown command type"}}},
	"promtool": {verifyPrometheus, []damage{
		{"compose/prometheus.yml", "key_file:", "keyfile:", "keyfile"},
		{"prometheus/alerts.yml", `up{job="requorum-node"} == 0`, `up{job="requorum-node" == 0`, "parse error"},
	}},
	"jaeger": {verifyJaeger, []damage{{"compose/jaeger.yaml", "max_traces", "most_traces", "most_traces"}}},
}

func verifyManifests(t *testing.T, deploy string) error {
	makeSecrets(t, newSite(t).add("laptop"), deploy, "")
	_, err := kustomize(t, deploy)
	return err
}

func verifyPrometheus(t *testing.T, deploy string) error {
	s := newSite(t)
	for _, host := range []string{"n1", "n2", "n3", "n4", "n5", "worker-1", "worker-2"} {
		s.add(host)
	}
	m := s.add("prometheus")
	m.mounts = []string{"/secrets", "/etc/prometheus"}
	for _, file := range []string{"ca.crt", "tls.crt", "tls.key"} {
		write(t, m.path("/secrets/cluster/"+file), "") // It checks only that they exist.
	}
	write(t, m.path("/etc/prometheus/alerts.yml"), read(t, deploy, "prometheus/alerts.yml"))
	write(t, m.path("/etc/prometheus/prometheus.yml"), m.rewrite(read(t, deploy, "compose/prometheus.yml")))
	return failure(m.run("promtool", "check", "config", "/etc/prometheus/prometheus.yml"))
}

func verifyJaeger(t *testing.T, deploy string) error {
	return failure(execute(t, nil, "jaeger", "validate", "--config", filepath.Join(deploy, "compose/jaeger.yaml")))
}

func TestValidatorsPassTheFilesAndRefuseDamage(t *testing.T) {
	for program, validator := range validators {
		t.Run(program, func(t *testing.T) {
			need(t, program)
			require.NoError(t, validator.validate(t, copyDeploy(t)))
			for _, damage := range validator.damages {
				deploy := copyDeploy(t)
				write(t, filepath.Join(deploy, damage.file), replace(t, read(t, deploy, damage.file), damage.old, damage.replacement))
				require.ErrorContains(t, validator.validate(t, deploy), damage.complaint)
			}
		})
	}
}
