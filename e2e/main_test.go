// Package e2e tests the built programs as an operator and a Redis client use them.
package e2e

import (
	"os"
	"testing"

	"github.com/requorum/requorum/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }
