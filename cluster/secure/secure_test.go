package secure_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/authority"
)

const year = 365 * 24 * time.Hour

var quiet = slog.New(slog.DiscardHandler)

func newCA(t *testing.T) *authority.Authority {
	ca, err := authority.Create(t.TempDir(), year)
	require.NoError(t, err)
	return ca
}

func issue(t *testing.T, ca *authority.Authority, role secure.Role, life time.Duration, hosts ...string) string {
	dir := t.TempDir()
	require.NoError(t, ca.Issue(dir, authority.Request{Caller: secure.Caller{Name: "holder", Role: role}, Hosts: hosts, Life: life}))
	return dir
}

func load(t *testing.T, dir string) *secure.Identity {
	identity, err := secure.LoadIdentity(t.Context(), dir, secure.Purpose{}, quiet)
	require.NoError(t, err)
	return identity
}

// echo serves mutual TLS.
func echo(t *testing.T, dir string) (address string) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, plain.Close()) })
	listener := load(t, dir).ListenMutual(plain)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return plain.Addr().String()
}

func exchange(conn net.Conn) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func call(t *testing.T, dir, address string) (net.Conn, error) {
	conn, err := load(t, dir).DialNodes(secure.DialTCP)(t.Context(), address)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn, exchange(conn)
}

func TestACallerTalksOnlyToANodeAtItsOwnAddress(t *testing.T) {
	ca := newCA(t)
	caller := issue(t, ca, secure.Operator, year)
	for cause, server := range map[string]string{
		"not a node's":               issue(t, ca, secure.Operator, year, "127.0.0.1"),
		"not valid for the host":     issue(t, ca, secure.Node, year, "n1.test"),
		"a CA that is not in ca.crt": issue(t, newCA(t), secure.Node, year, "127.0.0.1"),
	} {
		_, err := call(t, caller, echo(t, server))
		require.ErrorContains(t, err, cause)
	}
}

func TestACAThatLeavesTheBundleLosesItsConnections(t *testing.T) {
	t.Parallel()
	kept, dropped := newCA(t), newCA(t)
	server, staying, leaving := issue(t, kept, secure.Node, year, "127.0.0.1"), issue(t, kept, secure.Operator, year), issue(t, dropped, secure.Operator, year)
	for _, dir := range []string{server, leaving} {
		require.NoError(t, authority.Trust(dir, []*x509.Certificate{kept.Certificate, dropped.Certificate}))
	}
	address := echo(t, server)
	stays, err := call(t, staying, address)
	require.NoError(t, err)
	leaves, err := call(t, leaving, address)
	require.NoError(t, err)

	require.NoError(t, authority.Trust(server, []*x509.Certificate{kept.Certificate}))
	require.Eventually(t, func() bool { return exchange(leaves) != nil }, 30*time.Second, 10*time.Millisecond)
	require.NoError(t, exchange(stays))
	_, err = call(t, leaving, address)
	require.ErrorContains(t, err, "it does not accept our certificate")
}

func TestAnUnfitIdentityIsRefusedWithItsCause(t *testing.T) {
	ca := newCA(t)
	edited := func(name string, edit func(string) string) string {
		dir := issue(t, ca, secure.Node, year, "n1.test")
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(edit(string(content))), 0o600))
		return dir
	}
	foreign := func(name string) string {
		content, err := os.ReadFile(filepath.Join(issue(t, newCA(t), secure.Node, year), name))
		require.NoError(t, err)
		return edited(name, func(string) string { return string(content) })
	}
	purpose := secure.Purpose{Role: secure.Node, Serves: true, Host: "n1.test"}
	for cause, dir := range map[string]string{
		"no such file":     t.TempDir(),
		"it expired":       issue(t, ca, secure.Node, -time.Minute, "n1.test"),
		"the role node":    issue(t, ca, secure.Operator, year, "n1.test"),
		"not for a server": issue(t, ca, secure.Node, year),
		"--host n1.test":   issue(t, ca, secure.Node, year, "n2.test"),
		"cut short":        edited(secure.BundleFile, func(text string) string { return text + text[:len(text)/2] }),
		"does not match":   foreign(secure.KeyFile),
		"do not vouch":     foreign(secure.BundleFile),
	} {
		_, err := secure.LoadIdentity(t.Context(), dir, purpose, quiet)
		require.ErrorContains(t, err, cause)
	}
	for _, name := range []string{secure.BundleFile, secure.CertificateFile, secure.KeyFile} {
		windows := edited(name, func(text string) string { return "\ufeff" + strings.ReplaceAll(text+"\n", "\n", "\r\n") })
		_, err := secure.LoadIdentity(t.Context(), windows, purpose, quiet)
		require.NoError(t, err)
	}
}

func TestTheLeastOfSeveralRolesCounts(t *testing.T) {
	for units, role := range map[string]secure.Role{"": secure.NoRole, "sales Node": secure.NoRole, "sales node": secure.Node, "node read-only operator": secure.ReadOnly} {
		require.Equal(t, role, secure.CallerOf(&x509.Certificate{Subject: pkix.Name{CommonName: "x", OrganizationalUnit: strings.Fields(units)}}).Role, units)
	}
}

func TestPasswordsAreTheLinesOfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "passwords")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff\r\none\r\n\r\ntwo words \r\n"), 0o600))
	passwords, err := secure.LoadPasswords(t.Context(), path, quiet)
	require.NoError(t, err)
	require.Equal(t, "one", passwords.First())
	for attempt, right := range map[string]bool{"one": true, "two words": true, "": false, "two": false, "one\r": false} {
		require.Equal(t, right, passwords.Authenticate([]byte(attempt)) != nil, attempt)
	}
	_, err = secure.NewPasswords(" \n")
	require.ErrorContains(t, err, "no password")
}
