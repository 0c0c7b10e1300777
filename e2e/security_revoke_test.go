package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/testcluster"
)

func TestCertsRevoke_RenewedCertificate_RejectsEveryCertificateOfItsKey(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Secure: true})
	holder, stolen := c.Issue("leaked", secure.Operator), filepath.Join(c.Dir, "stolen")
	require.NoError(t, os.CopyFS(stolen, os.DirFS(holder)))
	var renewed struct{ Certificates []struct{ Serial string } }
	require.NoError(t, json.Unmarshal([]byte(c.MustRun("certs", "renew", holder, "--ca", c.CA(), "--json").Stdout), &renewed))
	c.MustRun("queues", "create", "before", "--certs", stolen)

	requireWrongUsage(t, c.Run("certs", "revoke", holder), "--serial or --holder")
	requireWrongUsage(t, c.Run("certs", "revoke", holder, "--serial", "leaked"), "is not a serial number")
	c.MustRun("certs", "revoke", c.Certs("n1"), c.Certs("n2"), c.Certs("n3"), holder, "--ca", c.CA(), "--serial", renewed.Certificates[0].Serial)
	for _, n := range c.Nodes {
		awaitLogged(t, n.Log, secure.RevocationFile)
	}
	requireFailure(t, c.Run("queues", "create", "after", "--certs", stolen), "it does not accept our certificate")
	c.MustRun("queues", "create", "after")
	requireFailure(t, c.Run("certs", "renew", stolen, "--ca", c.CA()), "is revoked")
	require.Contains(t, c.Run("certs", "show", holder).Stdout, "(revoked)")
	require.FileExists(t, filepath.Join(c.Issue("later", secure.Operator), secure.RevocationFile))
}
