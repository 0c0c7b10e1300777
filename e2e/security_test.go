package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/cluster/transport"
	"github.com/requorum/requorum/internal/testcluster"
)

func requireWrongUsage(t *testing.T, result testcluster.Result, texts ...string) {
	t.Helper()
	require.Equal(t, 2, result.Status, result.String())
	for _, text := range texts {
		require.Contains(t, result.Stderr, text)
	}
}

func awaitLogged(t *testing.T, log, text string) {
	t.Helper()
	testcluster.Await(t, func() error {
		if content, err := os.ReadFile(log); err != nil || strings.Contains(string(content), text) {
			return err
		}
		return fmt.Errorf("%s does not say %q", log, text)
	})
}

// deniedCalls makes every call of the Admin service, empty, and lists those that were denied.
func deniedCalls(t *testing.T, c *testcluster.Cluster, certs string) (denied, allowed []string) {
	conn, err := grpc.NewClient(c.Nodes[0].Admin, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(c.TLS(certs))))
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	var names []string
	for _, method := range api.Admin_ServiceDesc.Methods {
		names = append(names, method.MethodName)
	}
	for _, stream := range api.Admin_ServiceDesc.Streams {
		names = append(names, stream.StreamName)
	}
	for _, name := range names {
		err := conn.Invoke(t.Context(), "/"+api.Admin_ServiceDesc.ServiceName+"/"+name, &api.Empty{}, &api.Empty{})
		if status.Code(err) == codes.PermissionDenied {
			denied = append(denied, name)
		} else {
			allowed = append(allowed, name)
		}
	}
	return denied, allowed
}

func TestEachCertificateIsHeldToItsRole(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true})
	c.Fill("q", 1, 1)
	reader, n1 := c.Issue("grace", secure.ReadOnly), c.Node("n1")

	_, allowed := deniedCalls(t, c, reader)
	require.ElementsMatch(t, []string{"Describe", "Survey", "ReadCatalog", "ReadAudit", "ReadPolicyAudit"}, allowed)
	awaitLogged(t, n1.Log, `caller="grace (read-only)"`)
	for _, line := range []string{"queues list", "queues show q0", "audit", "policy list", "quarantine list"} {
		c.MustRun(append(strings.Fields(line), "--certs", reader)...)
	}
	for _, line := range []string{"queues delete q0 --confirm y", "recover --dead-nodes n1", "runs cancel x", "reconcile run", "worker"} {
		requireWrongUsage(t, c.Run(append(strings.Fields(line), "--certs", reader)...), "the role operator", "grace (read-only)")
	}
	export := c.Run("export", "-o", filepath.Join(c.Dir, "export"), "--certs", reader)
	require.Equal(t, 1, export.Status)
	require.Contains(t, export.Stdout+export.Stderr, "the role operator")

	peer, err := c.Dialer(c.Certs(testcluster.OperatorName))(t.Context(), n1.Admin)
	require.NoError(t, err)
	_, err = io.WriteString(peer, transport.Preface+"3\n\x00\x00\x00\x00")
	require.NoError(t, err)
	answer, err := io.ReadAll(peer)
	require.NoError(t, errors.Join(err, peer.Close()))
	require.Contains(t, string(answer), "the role node, and was given that of ada (operator)")

	status := c.Status()
	require.Equal(t, []string{status.Nodes[0].Version}, status.Versions)
	require.WithinDuration(t, time.Now().AddDate(0, 0, 365), status.Nodes[0].CertificateExpires, 2*time.Hour)
	denied, _ := deniedCalls(t, c, c.Certs(testcluster.OperatorName))
	require.Equal(t, []string{"Register"}, denied)
}

func TestAMismatchOfTLSIsExplained(t *testing.T) {
	t.Parallel()
	c, other := testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true}), testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true})
	plain, stranger := testcluster.Start(t, testcluster.Options{Nodes: 1}), other.Certs(testcluster.OperatorName)
	requireFailure(t, c.Run("status", "--certs", ""), "a caller without --certs")
	awaitLogged(t, c.Node("n1").Log, "it does not speak TLS")
	requireFailure(t, plain.Run("status", "--certs", stranger), "a node without --certs")
	requireFailure(t, c.Run("status", "--certs", stranger), "a CA that is not in ca.crt")
	c.MustRun("certs", "trust", stranger, "--ca", c.CA(), "--ca", other.CA())
	requireFailure(t, c.Run("status", "--certs", stranger), "it does not accept our certificate")
}

func httpStatus(t *testing.T, config *tls.Config, url, authorization string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Close = true
	request.Header.Set("Authorization", authorization)
	response, err := (&http.Transport{TLSClientConfig: config}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func requireOnlyProbesOpen(t *testing.T, c *testcluster.Cluster, origin string) {
	anonymous, basic := c.TLS(c.CA()), &http.Request{Header: http.Header{}}
	basic.SetBasicAuth("anyone", testcluster.Password)
	require.Equal(t, http.StatusOK, httpStatus(t, anonymous, origin+"/livez", ""))
	require.NotEqual(t, http.StatusUnauthorized, httpStatus(t, anonymous, origin+"/readyz", ""))
	for _, path := range []string{"/", "/metrics", "/livez/../metrics"} {
		for _, wrong := range []string{"", "Bearer ", "Bearer wrong"} {
			require.Equal(t, http.StatusUnauthorized, httpStatus(t, anonymous, origin+path, wrong), path)
		}
	}
	for _, right := range []string{"Bearer " + testcluster.Password, basic.Header.Get("Authorization")} {
		require.Equal(t, http.StatusOK, httpStatus(t, anonymous, origin+"/metrics", right))
	}
	require.Equal(t, http.StatusOK, httpStatus(t, c.TLS(c.Issue("prometheus-"+origin[strings.LastIndex(origin, ":")+1:], secure.ReadOnly)), origin+"/metrics", ""))
}

func pingWith(ctx context.Context, address string, config *tls.Config, password string) error {
	connected := redis.NewClient(&redis.Options{Addr: address, TLSConfig: config, Password: password, MaxRetries: -1})
	return errors.Join(connected.Ping(ctx).Err(), connected.Close())
}

func TestClientsNeedTLSAndAPasswordThatCanBeRotated(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true})
	n1, config, connected := c.Node("n1"), c.TLS(c.CA()), c.Redis("n1")
	ping := func(password string) error { return pingWith(t.Context(), n1.RESP, config, password) }
	requireOnlyProbesOpen(t, c, n1.URL(""))
	require.Equal(t, http.StatusBadRequest, httpStatus(t, nil, "http://"+n1.HTTP+"/metrics", ""))
	awaitLogged(t, n1.Log, "TLS with an HTTP caller failed")
	require.Error(t, pingWith(t.Context(), n1.RESP, nil, testcluster.Password))
	require.ErrorContains(t, ping(""), "NOAUTH")
	require.ErrorContains(t, ping("second"), "WRONGPASS")
	// A blocked read is ended by a deadline on the socket, which TLS must survive.
	require.ErrorIs(t, connected.XRead(t.Context(), &redis.XReadArgs{Streams: []string{"q", "$"}, Block: time.Millisecond}).Err(), redis.Nil)

	require.NoError(t, os.WriteFile(c.PasswordFile(), nil, 0o600))
	awaitLogged(t, n1.Log, "it holds no password")
	require.NoError(t, ping(testcluster.Password))
	require.NoError(t, os.WriteFile(c.PasswordFile(), []byte("#old\nsecond\n"), 0o600))
	testcluster.Await(t, func() error { return ping("second") })
	require.ErrorContains(t, ping(testcluster.Password), "WRONGPASS")
	require.Eventually(t, func() bool { return connected.Ping(t.Context()).Err() != nil }, 30*time.Second, 10*time.Millisecond, "a connection outlasts its password")

	n1.Flags, n1.Env = []string{"--certs", c.Certs("n1"), "--resp-plaintext"}, []string{"REQUORUM_RESP_PASSWORD=third"}
	c.Restart("n1")
	c.AwaitReady("n1")
	require.NoError(t, pingWith(t.Context(), n1.RESP, nil, "third"))
	require.ErrorContains(t, pingWith(t.Context(), n1.RESP, nil, ""), "NOAUTH")
}

func TestAClusterMovesToANewCAWithoutARestart(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Secure: true})
	next, left := filepath.Join(c.Dir, "next-ca"), c.Issue("left", secure.Operator)
	holders := []string{c.Certs("n1"), c.Certs("n2"), c.Certs("n3"), c.Certs(testcluster.OperatorName)}
	step := func(args ...string) {
		for _, n := range c.Nodes {
			require.NoError(t, os.Truncate(n.Log, 0))
		}
		c.MustRun(slices.Concat([]string{"certs"}, args, holders)...)
		for _, n := range c.Nodes {
			awaitLogged(t, n.Log, "msg=reloaded")
		}
		c.AwaitHealthy()
	}
	bundle := filepath.Join(c.Certs("n1"), secure.BundleFile)
	require.NoError(t, os.WriteFile(bundle, []byte("-----BEGIN CERT"), 0o600))
	awaitLogged(t, c.Node("n1").Log, "what was loaded before stays in use")
	c.AwaitHealthy()
	require.NoError(t, os.Remove(bundle))
	require.NoError(t, os.Link(filepath.Join(c.CA(), secure.BundleFile), bundle))

	requireFailure(t, c.Run("certs", "init", "--ca", c.CA()), "already holds a CA")
	requireFailure(t, c.Run("certs", "issue", "n1", "--role", "operator", "--ca", c.CA(), "-o", holders[0]), "already holds certificates")
	c.MustRun("certs", "init", "--ca", next)
	requireFailure(t, c.Run("certs", "renew", holders[0], "--ca", next), "does not trust this CA")
	requireFailure(t, c.Run("certs", "trust", holders[0], "--ca", next), "none of these CAs signed")
	step("trust", left, "--ca", c.CA(), "--ca", next)
	step("renew", "--ca", next)
	c.MustRun("status", "--certs", left)
	step("trust", "--ca", next)
	requireFailure(t, c.Run("status", "--certs", left), "it does not accept our certificate")
	c.MustRun("queues", "create", "afterwards")
}

func TestAnUnprotectedListenerBeyondLoopbackIsRefused(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true, SkipInit: true})
	_, port, _ := net.SplitHostPort(c.FreeAddress())
	everywhere, certs := "0.0.0.0:"+port, "--certs="+c.Certs("n1")
	for remedy, flags := range map[string][]string{
		"--listen is beyond loopback":        {"--listen", everywhere, "--advertise", c.FreeAddress()},
		"--http is beyond loopback":          {"--http", ":" + port, "--http-password-file", c.PasswordFile()},
		"; give --certs":                     {"--resp", everywhere, "--resp-password-file", c.PasswordFile()},
		"; give --resp-password-file":        {"--resp", everywhere, certs},
		"; leave out --http-plaintext":       {"--http", everywhere, "--http-plaintext", certs},
		"issue one with --host nowhere.test": {"--advertise", "nowhere.test:1", certs},
	} {
		args := []string{"node", "--name", "x", "--store", t.TempDir(), "--listen", c.FreeAddress(), "--resp", c.FreeAddress()}
		requireWrongUsage(t, testcluster.Launch(t, "requorum", nil, append(args, flags...)...).Result(), remedy)
	}
	for _, flag := range []string{"--ui", "--temporal"} {
		up := testcluster.Launch(t, "requorum-local", nil, "up", "--dir", t.TempDir(), "--nodes", "0", "--cluster", c.Seeds()[0],
			"--ui", c.FreeAddress(), "--temporal", c.FreeAddress(), flag, everywhere)
		requireWrongUsage(t, up.Result(), flag+" is beyond loopback", "--insecure")
	}
}
