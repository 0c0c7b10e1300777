// Package operate tests Requorum as it is run from a browser: through Temporal's UI and Jaeger.
package operate

import (
	"os"
	"testing"

	"github.com/requorum/requorum/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }
