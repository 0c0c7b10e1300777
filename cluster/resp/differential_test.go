package resp

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var seeds = flag.Uint64("seeds", 12, "how many random scripts to play")

// inHours blurs a time or an age, which two servers cannot agree on exactly.
func (v *value) inHours() {
	if n, _ := strconv.ParseInt(v.Text, 10, 64); n > 0 {
		if n > futureMs/10 {
			n = time.Now().UnixMilli() - n
		}
		v.Text = fmt.Sprint(time.Duration(n * 1e6).Round(time.Hour).Hours())
	}
}

// blur removes what may rightly differ: times, and the shape of Redis's radix tree.
func (v *value) blur() {
	items := v.Items
	if n := len(items); (n == 3 || n == 4) && items[0].Kind == "$" && strings.Contains(items[0].Text, "-") &&
		items[n-2].Kind == ":" && items[n-1].Kind == ":" {
		items[n-2].inHours() // A pending entry.
	}
	for i := range items {
		switch items[i].Text {
		case "idle", "inactive", "seen-time", "active-time":
			items[i+1].inHours()
		case "radix-tree-keys", "radix-tree-nodes":
			items[i+1].Text = ""
		}
		items[i].blur()
	}
}

// compare sends the same pipeline to both servers.
func compare(t *testing.T, redis, ours *client, lines []string) {
	t.Helper()
	redis.send(lines...)
	ours.send(lines...)
	for i, line := range lines {
		want, got := redis.read(), ours.read()
		want.blur()
		got.blur()
		if want.String() != got.String() {
			t.Fatalf("%.300q\nRedis: %s\nours:  %s\nafter %.100q", line, difference(want, got), difference(got, want), lines[max(i-5, 0):i])
		}
		require.Equal(t, want, got, line)
	}
}

// difference shows v from a little before the place where it departs from other.
func difference(v, other value) string {
	a, b := v.String(), other.String()
	var same int
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return fmt.Sprintf("%.400q", a[max(same-200, 0):])
}

func pair(t *testing.T, redis *client, protocol uint64) (ours *client) {
	ours = streams(t).connect(t)
	redis.t = t
	redis.expect("RESET", "RESET", "FLUSHALL", "OK")
	for _, c := range []*client{redis, ours} {
		require.Contains(t, c.do(fmt.Sprint("HELLO ", protocol)), fmt.Sprint("proto ", protocol))
	}
	return ours
}

func TestRandomScriptsMatchRedis(t *testing.T) {
	redis := realRedis(t)
	for seed := range *seeds {
		passed := t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			ours, script := pair(t, redis, 2+seed%2), newScript(seed)
			for range 250 {
				compare(t, redis, ours, script.pipeline())
			}
			compare(t, redis, ours, []string{"XINFO STREAM a FULL COUNT 0"})
		})
		require.True(t, passed)
	}
}

func TestCornersMatchRedis(t *testing.T) {
	redis := realRedis(t)
	text, err := os.ReadFile("testdata/corners.txt")
	require.NoError(t, err)
	lines := slices.DeleteFunc(strings.Split(strings.NewReplacer("\r", "", `""`, "").Replace(string(text)), "\n"),
		func(line string) bool { return line == "" || line[0] == '#' })
	for _, protocol := range []uint64{2, 3} {
		ours := pair(t, redis, protocol)
		for _, line := range lines {
			t.Run("", func(t *testing.T) { compare(t, redis, ours, []string{line}) })
		}
	}
}
