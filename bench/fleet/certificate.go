package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"time"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/authority"
	"github.com/requorum/requorum/internal/process"
)

const certificateLife = 24 * time.Hour

// Certificate is the one that every node shows, of the same kind as Requorum's own.
type Certificate struct {
	BundleFile, CertificateFile, KeyFile string
	// Client verifies a node.
	Client *tls.Config
}

func certify(dir string) (*Certificate, error) {
	ca, err := authority.Create(filepath.Join(dir, "ca"), certificateLife)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	issued := filepath.Join(dir, "tls")
	certificate := &Certificate{
		BundleFile:      filepath.Join(issued, secure.BundleFile),
		CertificateFile: filepath.Join(issued, secure.CertificateFile),
		KeyFile:         filepath.Join(issued, secure.KeyFile),
		Client:          &tls.Config{RootCAs: roots, ServerName: "localhost", MinVersion: tls.VersionTLS13},
	}
	return certificate, ca.Issue(issued, authority.Request{
		Caller: secure.Caller{Name: "localhost", Role: secure.Node},
		Hosts:  []string{"localhost", process.Loopback.String()},
		Life:   certificateLife,
	})
}
