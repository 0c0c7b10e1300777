package testcluster

import (
	"crypto/tls"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

// Password is what a secure cluster first asks of Redis clients and on HTTP.
const Password = "first-secret-of-the-test"

// The holders of a secure cluster's certificates, besides its nodes.
const (
	OperatorName = "ada"
	WorkerName   = "worker-1"
)

// CA is the folder of a secure cluster's CA.
func (c *Cluster) CA() string { return filepath.Join(c.Dir, "ca") }

// Certs is the folder of one holder's certificate.
func (c *Cluster) Certs(name string) string { return filepath.Join(c.Dir, "certs", name) }

// PasswordFile is the one that all nodes of a secure cluster read.
func (c *Cluster) PasswordFile() string { return filepath.Join(c.Dir, "passwords") }

// Issue makes a certificate that can also serve on loopback, and returns its folder.
func (c *Cluster) Issue(name string, role secure.Role) string {
	c.t.Helper()
	c.MustRun("certs", "issue", name, "--role", role.String(), "--host", process.Loopback.String(), "--ca", c.CA(), "-o", c.Certs(name))
	return c.Certs(name)
}

// Dialer connects to nodes as the holder of a certificate.
func (c *Cluster) Dialer(certs string) secure.Dialer {
	c.t.Helper()
	identity, err := secure.LoadIdentity(c.t.Context(), certs, secure.Purpose{}, slog.New(slog.DiscardHandler))
	require.NoError(c.t, err)
	return identity.DialNodes(secure.DialTCP)
}

// TLS trusts the CAs in a file or folder, and shows the folder's certificate if it has one.
func (c *Cluster) TLS(path string) *tls.Config {
	c.t.Helper()
	trust, err := secure.LoadTrust(c.t.Context(), path, slog.New(slog.DiscardHandler))
	require.NoError(c.t, err)
	return trust.Config(process.Loopback.String() + ":0")
}

func (c *Cluster) foundAuthority() {
	c.MustRun("certs", "init", "--ca", c.CA())
	c.Issue(OperatorName, secure.Operator)
	c.Issue(WorkerName, secure.Operator)
	require.NoError(c.t, os.WriteFile(c.PasswordFile(), []byte(Password+"\n"), 0o600))
}

func (c *Cluster) secureNode(n *localstack.Node) {
	n.Flags = []string{"--certs", c.Issue(n.Name, secure.Node), "--resp-password-file", c.PasswordFile(), "--http-password-file", c.PasswordFile()}
	n.TLS = c.TLS(c.CA())
}

func (c *Cluster) clientOptions() []client.Option {
	if !c.options.Secure {
		return nil
	}
	return []client.Option{client.WithDialer(c.Dialer(c.Certs(OperatorName)))}
}

// certsVariable is empty, which counts as unset, for a cluster without TLS.
func (c *Cluster) certsVariable(holder string) string {
	if !c.options.Secure {
		return "REQUORUM_CERTS="
	}
	return "REQUORUM_CERTS=" + c.Certs(holder)
}

// TemporalAddress is where the cluster's Temporal listens, without TLS.
func (c *Cluster) TemporalAddress() string { return c.temporal.Address.String() }
