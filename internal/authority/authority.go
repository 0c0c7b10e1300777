// Package authority is a small certificate authority, kept in a folder.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/secure"
)

// KeyFile is the CA's key. Its certificate is secure.BundleFile.
const KeyFile = "ca.key"

// backdating lets a machine whose clock is behind accept a new certificate.
const backdating = 10 * time.Minute

// Authority signs certificates.
type Authority struct {
	Certificate *x509.Certificate
	key         crypto.PrivateKey
	dir         string
}

// Create makes a CA in a folder. It never replaces one.
func Create(dir string, life time.Duration) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Requorum CA " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(life),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a := &Authority{Certificate: template, key: key, dir: dir}
	if a.Certificate, err = a.sign(template, key.Public()); err != nil {
		return nil, err
	}
	keyText, err := encodeKey(key)
	if err != nil {
		return nil, err
	}
	return a, createFiles(dir, file{KeyFile, keyText}, file{secure.BundleFile, encodeCertificates(a.Certificate)})
}

// Open reads the CA in a folder.
func Open(dir string) (*Authority, error) {
	certificate, certificateErr := secure.ReadFile(filepath.Join(dir, secure.BundleFile))
	key, keyErr := secure.ReadFile(filepath.Join(dir, KeyFile))
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the CA in %s: %w", dir, err)
	case !pair.Leaf.IsCA:
		return nil, fmt.Errorf("the certificate in %s is not a CA's", dir)
	case time.Now().After(pair.Leaf.NotAfter):
		return nil, fmt.Errorf("the CA in %s expired at %s; make a new one in another folder", dir, pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	return &Authority{Certificate: pair.Leaf, key: pair.PrivateKey, dir: dir}, nil
}

// Request describes a certificate.
type Request struct {
	secure.Caller
	// Hosts are the names and IP addresses at which the holder serves. With none, it can only call.
	Hosts []string
	// Life is cut short at the end of the CA's own.
	Life time.Duration
}

// Issue makes a folder with a new key, its certificate, this CA as the bundle, and its revocation list. It replaces nothing.
func (a *Authority) Issue(dir string, request Request) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	certificate, err := a.certify(request, key.Public())
	if err != nil {
		return err
	}
	keyText, err := encodeKey(key)
	if err != nil {
		return err
	}
	revoked, err := ReadRevocations(a.dir)
	if err != nil {
		return err
	}
	files := []file{{secure.KeyFile, keyText}, {secure.CertificateFile, encodeCertificates(certificate)}, {secure.BundleFile, encodeCertificates(a.Certificate)}}
	if len(revoked) > 0 {
		files = append(files, file{secure.RevocationFile, revoked.Encode()})
	}
	return createFiles(dir, files...)
}

// Renew signs a folder's certificate afresh. The key stays, so one file changes, in one step.
func (a *Authority) Renew(dir string, life time.Duration) error {
	held, err := Read(dir)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(held.Authorities, a.Certificate.Equal) {
		return fmt.Errorf("%s does not trust this CA; first have every holder trust it, with `requorum certs trust`", dir)
	}
	old := held.Certificate
	for _, listDir := range []string{a.dir, dir} {
		revoked, err := ReadRevocations(listDir)
		if err != nil {
			return err
		}
		if revoked.Contains(old) {
			return fmt.Errorf("the certificate in %s is revoked, and renewal would keep its key; make a new one with `requorum certs issue`", dir)
		}
	}
	certificate, err := a.certify(Request{Caller: secure.CallerOf(old), Hosts: Hosts(old), Life: life}, old.PublicKey)
	if err != nil {
		return err
	}
	return replaceFile(dir, file{secure.CertificateFile, encodeCertificates(certificate)})
}

// Trust makes these the CAs that a folder accepts. One of them must have signed its certificate.
func Trust(dir string, authorities []*x509.Certificate) error {
	held, err := Read(dir)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return held.Certificate.CheckSignatureFrom(ca) == nil }) {
		return fmt.Errorf("none of these CAs signed the certificate in %s; keep its CA until `requorum certs renew` has moved it to another", dir)
	}
	return replaceFile(dir, file{secure.BundleFile, encodeCertificates(authorities...)})
}

func (a *Authority) certify(request Request, key crypto.PublicKey) (*x509.Certificate, error) {
	if request.Role == secure.NoRole {
		return nil, fmt.Errorf("the certificate of %s has no role", request.Name)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: request.Name, OrganizationalUnit: []string{request.Role.String()}},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(min(request.Life, time.Until(a.Certificate.NotAfter))),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(request.Hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range request.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template, key)
}

func (a *Authority) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	signed, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, key, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(signed)
}

// Hosts lists the names and IP addresses for which a certificate is valid.
func Hosts(certificate *x509.Certificate) []string {
	hosts := append([]string{}, certificate.DNSNames...)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}
