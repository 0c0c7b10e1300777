package authority

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/requorum/requorum/cluster/secure"
)

// Folder is the public part of what one holder was issued.
type Folder struct {
	Certificate *x509.Certificate
	Authorities []*x509.Certificate
}

// Read reads a holder's folder, even if its certificate has expired.
func Read(dir string) (Folder, error) {
	chain, err := readCertificates(filepath.Join(dir, secure.CertificateFile))
	if err != nil {
		return Folder{}, err
	}
	authorities, err := ReadBundle(dir)
	return Folder{Certificate: chain[0], Authorities: authorities}, err
}

// ReadBundle lists the CAs in a folder, a holder's or a CA's own.
func ReadBundle(dir string) ([]*x509.Certificate, error) {
	return readCertificates(filepath.Join(dir, secure.BundleFile))
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	content, err := secure.ReadFile(path)
	if err != nil {
		return nil, err
	}
	certificates, err := secure.ParseCertificates(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certificates, nil
}

func encodeCertificates(certificates ...*x509.Certificate) (text []byte) {
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}

func encodeKey(key crypto.PrivateKey) ([]byte, error) {
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), err
}

type file struct {
	name    string
	content []byte
}

// createFiles fails with fs.ErrExist if any of them is there, and leaves none of its own after a failure.
func createFiles(dir string, files ...file) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, f := range files {
		path := filepath.Join(dir, f.name)
		created, openErr := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if openErr != nil {
			return openErr
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, os.Remove(path))
			}
		}()
		_, writeErr := created.Write(f.content)
		if err := errors.Join(writeErr, created.Sync(), created.Close()); err != nil {
			return err
		}
	}
	return nil
}

// replaceFile keeps the file's owner, who may be a service's user while root renews.
func replaceFile(dir string, f file) error { return writeFileLike(dir, f, f.name) }

// writeFileLike writes f in one step, with the owner and permissions of the file named template.
func writeFileLike(dir string, f file, template string) error {
	path := filepath.Join(dir, f.name)
	old, err := os.Stat(filepath.Join(dir, template))
	if err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(old.Mode().Perm()))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // It does nothing after a success.
	if _, err := pending.Write(f.content); err != nil {
		return err
	}
	if err := keepOwner(pending.File, old); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

func keepOwner(replacement *os.File, old fs.FileInfo) error {
	if owner, known := old.Sys().(*syscall.Stat_t); known && os.Geteuid() == 0 {
		return replacement.Chown(int(owner.Uid), int(owner.Gid))
	}
	return nil
}
