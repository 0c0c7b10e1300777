// Package secure holds what a process needs to prove who it is and to check
// others: certificates with roles, TLS listeners and dialers, and passwords.
// Whatever it reads from a file, it reads again when the file changes.
package secure

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// Role is what a certificate's holder may do. Each includes those before it.
type Role int

// The roles. A certificate names one as an organizational unit (OU) of its subject.
const (
	NoRole Role = iota
	ReadOnly
	Operator
	Node
)

var roleNames = []string{NoRole: "no role", ReadOnly: "read-only", Operator: "operator", Node: "node"}

func (r Role) String() string { return roleNames[r] }

// ParseRole returns NoRole for a name that it does not know.
func ParseRole(name string) Role { return Role(max(slices.Index(roleNames, name), 0)) }

// Caller is the holder of a certificate.
type Caller struct {
	Name string
	Role Role
}

func (c Caller) String() string { return fmt.Sprintf("%s (%s)", c.Name, c.Role) }

// CallerOf reads a certificate's subject. Of several roles, the least counts.
func CallerOf(certificate *x509.Certificate) Caller {
	caller := Caller{Name: certificate.Subject.CommonName}
	if caller.Name == "" {
		caller.Name = fmt.Sprintf("serial %x", certificate.SerialNumber)
	}
	for _, unit := range certificate.Subject.OrganizationalUnit {
		if role := ParseRole(unit); role != NoRole && (caller.Role == NoRole || role < caller.Role) {
			caller.Role = role
		}
	}
	return caller
}

// Needs returns an error unless the caller has at least that role.
func (c Caller) Needs(role Role) error {
	if c.Role < role {
		return fmt.Errorf("this needs a certificate with the role %s, and was given that of %s", role, c)
	}
	return nil
}

// Expiring reports whether a certificate is in the last tenth of its life, or past it.
func Expiring(certificate *x509.Certificate, now time.Time) bool {
	return certificate.NotAfter.Sub(now) < certificate.NotAfter.Sub(certificate.NotBefore)/10
}
