package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

func TestTheShellIsOfferedNodesEvenWithNoQuorum(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.Kill("n2", "n3")
	c.AwaitDown("n2", "n3")
	// A completion gives up after a second, which a busy machine can take.
	awaitOffer := func(wanted string, typed ...string) {
		testcluster.Await(t, func() error {
			offered := c.MustRun(append([]string{"__complete"}, typed...)...).Stdout
			return errorIf(offered != wanted, "the shell is offered "+offered)
		})
	}
	awaitOffer("n1\tup\nn2\tdown\nn3\tdown\n:4\n", "replace", "")
	awaitOffer("n2,n1\tup\nn2,n3\tdown\n:4\n", "recover", "--dead-nodes", "n2,")
	require.Equal(t, ":1\n", c.MustRun("__complete", "replace", "--cluster", c.FreeAddress(), "").Stdout, "the flag beats the environment")
}
