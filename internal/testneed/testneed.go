// Package testneed skips a test that needs something which this machine lacks.
// With CI=true it fails the test instead, so that CI leaves none out.
package testneed

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of a program on PATH, or ends the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(t, name+" is not on PATH")
	}
	return path
}

// Lacks ends the test, for that reason.
func Lacks(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("CI must run this test, but " + reason)
	}
	t.Skip(reason)
}
