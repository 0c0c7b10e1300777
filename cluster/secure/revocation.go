package secure

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
)

// RevocationFile lists the certificates that a holder rejects. It is optional, and lies beside BundleFile.
const RevocationFile = "revoked.txt"

const (
	keyPrefix = "key-sha256:"
	// maxSerialDigits is twice the 20 bytes that RFC 5280 allows.
	maxSerialDigits = 40
)

// RevocationList is a set of serial numbers and key fingerprints, each in the form of its line in RevocationFile.
type RevocationList map[string]struct{}

// FormatSerial returns a certificate's serial number in hexadecimal.
func FormatSerial(certificate *x509.Certificate) string { return certificate.SerialNumber.Text(16) }

func formatKeyFingerprint(certificate *x509.Certificate) string {
	return fmt.Sprintf("%s%x", keyPrefix, sha256.Sum256(certificate.RawSubjectPublicKeyInfo))
}

// ParseRevocationList reads the contents of a RevocationFile.
func ParseRevocationList(content []byte) (RevocationList, error) {
	list := RevocationList{}
	for _, line := range slices.DeleteFunc(splitLines(string(content)), isComment) {
		fingerprint, isKey := strings.CutPrefix(strings.ToLower(line), keyPrefix)
		if !isKey {
			if err := list.AddSerial(line); err != nil {
				return nil, err
			}
			continue
		}
		if digest, err := hex.DecodeString(fingerprint); err != nil || len(digest) != sha256.Size {
			return nil, fmt.Errorf("%.100q does not have %d hexadecimal digits after %s", line, 2*sha256.Size, keyPrefix)
		}
		list[keyPrefix+fingerprint] = struct{}{}
	}
	return list, nil
}

// AddSerial adds a serial number in hexadecimal, as `requorum certs show`, OpenSSL or a browser prints it.
func (l RevocationList) AddSerial(text string) error {
	digits := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "serial="), "0x")
	digits = strings.ReplaceAll(digits, ":", "")
	serial, isValid := new(big.Int).SetString(digits, 16)
	if !isValid || serial.Sign() < 0 || len(serial.Text(16)) > maxSerialDigits {
		return fmt.Errorf("%.100q is not a serial number: give up to %d hexadecimal digits, as `requorum certs show` prints them", text, maxSerialDigits)
	}
	l[serial.Text(16)] = struct{}{}
	return nil
}

// AddCertificate adds a certificate and its key. Renewal keeps the key, so whoever
// has that can also use the earlier and later certificates, whose serial numbers differ.
func (l RevocationList) AddCertificate(certificate *x509.Certificate) {
	l[FormatSerial(certificate)] = struct{}{}
	l[formatKeyFingerprint(certificate)] = struct{}{}
}

// Contains reports whether a certificate or its key is revoked.
func (l RevocationList) Contains(certificate *x509.Certificate) bool {
	_, hasSerial := l[FormatSerial(certificate)]
	_, hasKey := l[formatKeyFingerprint(certificate)]
	return hasSerial || hasKey
}

// Encode returns the contents of a RevocationFile.
func (l RevocationList) Encode() []byte {
	lines := append([]string{"# Revoked certificates: a serial number or a key's fingerprint on each line."}, slices.Sorted(maps.Keys(l))...)
	return []byte(strings.Join(lines, "\n") + "\n")
}

func (l RevocationList) checkChain(chain []*x509.Certificate) error {
	if i := slices.IndexFunc(chain, l.Contains); i >= 0 {
		return fmt.Errorf("the certificate of %s, serial %s, is revoked in %s", CallerOf(chain[i]).Name, FormatSerial(chain[i]), RevocationFile)
	}
	return nil
}
