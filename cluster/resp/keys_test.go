package resp

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestScanPagesHoldWhileQueuesComeAndGo(t *testing.T) {
	lasting := []string{"plumless", "buckeroo"} // These two have the same place.
	for i := range 50 {
		lasting = append(lasting, fmt.Sprint("q", i))
	}
	var seen []string
	for pages, cursor := 0, uint64(0); pages == 0 || cursor != 0; pages++ {
		var page []string
		passing := fmt.Sprint("passing", pages)
		page, cursor = scanPage(append(slices.Clone(lasting), passing), cursor, 1)
		require.LessOrEqual(t, len(page), 2)
		seen = append(seen, slices.DeleteFunc(page, func(name string) bool { return name == passing })...)
	}
	require.ElementsMatch(t, lasting, seen)
}
