package secure_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/authority"
)

// revokeSerial has the holder of dir reject the certificate in revokedDir.
func revokeSerial(t *testing.T, dir, revokedDir string) {
	held, err := authority.Read(revokedDir)
	require.NoError(t, err)
	list := secure.RevocationList{}
	require.NoError(t, list.AddSerial(secure.FormatSerial(held.Certificate)))
	require.NoError(t, authority.Revoke(dir, list))
}

// waitUntilClosed sends nothing, so only a check of open connections can close conn.
func waitUntilClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second)) // It fails if conn is closed already.
	_, err := conn.Read(make([]byte, 1))
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestRevocation_Listener_ClosesAndRejectsOnlyThatCaller(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	server, kept, revoked := issue(t, ca, secure.Node, year, "127.0.0.1"), issue(t, ca, secure.Operator, year), issue(t, ca, secure.Operator, year)
	address := echo(t, server)
	keptConn, err := call(t, kept, address)
	require.NoError(t, err)
	revokedConn, err := call(t, revoked, address)
	require.NoError(t, err)

	require.NoError(t, os.WriteFile(filepath.Join(server, secure.CertificateFile), nil, 0o600), "a damaged certificate must not delay the revocation")
	revokeSerial(t, server, revoked)
	waitUntilClosed(t, revokedConn)
	require.NoError(t, exchange(keptConn))
	_, err = call(t, revoked, address)
	require.ErrorContains(t, err, "it does not accept our certificate")
}

func TestRevocation_Dialers_CloseAndRejectThatServer(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	server, caller := issue(t, ca, secure.Node, year, "127.0.0.1"), issue(t, ca, secure.Operator, year)
	address := echo(t, server)
	trust, err := secure.LoadTrust(t.Context(), caller, quiet)
	require.NoError(t, err)
	dialers := []secure.Dialer{load(t, caller).DialNodes(secure.DialTCP), trust.Dial}
	conns := make([]net.Conn, len(dialers))
	for i, dial := range dialers {
		conns[i], err = dial(t.Context(), address)
		require.NoError(t, err)
		require.NoError(t, exchange(conns[i]))
	}

	revokeSerial(t, caller, server)
	for i, dial := range dialers {
		waitUntilClosed(t, conns[i])
		_, err = dial(t.Context(), address)
		require.ErrorContains(t, err, "is revoked in revoked.txt")
	}
}

func requestPage(conn net.Conn, password string) (status int, err error) {
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\n\r\n", password); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, err
	}
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode, response.Body.Close()
}

func TestWeb_CredentialsWithdrawn_ClosesOnlyTheirConnections(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	serverDir, revokedDir := issue(t, ca, secure.Node, year, "127.0.0.1"), issue(t, ca, secure.ReadOnly, year)
	path := writePasswordFile(t, "kept\nleaked\n")
	passwords, err := secure.LoadPasswords(t.Context(), path, quiet)
	require.NoError(t, err)
	web := secure.Web{Identity: load(t, serverDir), Passwords: passwords}
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	web.Protect(server)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(web.Listen(listener)) }()
	defer func() { require.NoError(t, server.Close()) }()
	connect := func(certs, password string) (net.Conn, int, error) {
		trust, err := secure.LoadTrust(t.Context(), certs, quiet)
		require.NoError(t, err)
		conn, err := tls.Dial("tcp", listener.Addr().String(), trust.Config(listener.Addr().String()))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		status, err := requestPage(conn, password)
		return conn, status, err
	}
	bundle := filepath.Join(serverDir, secure.BundleFile)
	conns := map[string]net.Conn{}
	for password, certs := range map[string]string{"kept": bundle, "leaked": bundle, "none": revokedDir} {
		conn, status, err := connect(certs, password)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status)
		conns[password] = conn
	}

	require.NoError(t, os.WriteFile(path, []byte("kept\n"), 0o600))
	revokeSerial(t, serverDir, revokedDir)
	waitUntilClosed(t, conns["leaked"])
	waitUntilClosed(t, conns["none"])
	status, err := requestPage(conns["kept"], "kept")
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, status)
	_, status, err = connect(bundle, "leaked")
	require.NoError(t, err)
	require.Equal(t, http.StatusUnauthorized, status)
	_, _, err = connect(revokedDir, "none")
	require.Error(t, err)
}

func TestLoadIdentity_DamagedListOrRevokedCertificate_IsRejectedWithCause(t *testing.T) {
	dir := issue(t, newCA(t), secure.Operator, year)
	revokeSerial(t, dir, dir)
	_, err := secure.LoadIdentity(t.Context(), dir, secure.Purpose{}, quiet)
	require.ErrorContains(t, err, "it is revoked in revoked.txt")

	require.NoError(t, os.WriteFile(filepath.Join(dir, secure.RevocationFile), []byte("ada\nworker-1\n"), 0o600))
	_, err = secure.LoadIdentity(t.Context(), dir, secure.Purpose{}, quiet)
	require.ErrorContains(t, err, `"worker-1" is not a serial number`)
}

func TestParseRevocationList_SerialAsOtherToolsPrintIt_IsNormalized(t *testing.T) {
	for _, text := range []string{"a1b2c", "0A1B2C\r\n", "# stolen\r0a:1b:2c", "serial=0A1B2C", "0xa1b2c"} {
		list, err := secure.ParseRevocationList([]byte(text))
		require.NoError(t, err)
		require.Equal(t, secure.RevocationList{"a1b2c": {}}, list, text)
	}
}

func FuzzParseRevocationList(f *testing.F) {
	for _, seed := range []string{"", "# comment\n0A:1b\r\n", "-1", "key-sha256:" + strings.Repeat("aB", 32), "key-sha256:ab"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if list, err := secure.ParseRevocationList(content); err == nil {
			decoded, err := secure.ParseRevocationList(list.Encode())
			require.NoError(t, err)
			require.Equal(t, list, decoded)
		}
	})
}
