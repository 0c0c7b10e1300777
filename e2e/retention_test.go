package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

type dropsResult struct{ Entries, Undelivered, Pending int }

type policyResult struct {
	Applied bool
	Drops   dropsResult
}

func TestRetention_PolicyAndImport_ShowDropsAndAsk(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	server, file := c.Redis("n1"), filepath.Join(c.Dir, "backup.jsonl")
	for i := range 10 {
		redisDo(t, server, fmt.Sprintf("XADD app.log %d-0 f v", i+1))
	}
	redisDo(t, server, "XGROUP CREATE app.log g 0")
	redisDo(t, server, "XREADGROUP GROUP g c COUNT 3 STREAMS app.log >")
	redisDo(t, server, "XACK app.log g 1-0")
	c.MustRun("export", "-o", file)
	expected := dropsResult{Entries: 8, Undelivered: 5, Pending: 2}
	set := func(flags ...string) []string {
		return append([]string{"policy", "set", "oops", "--pattern", "*.log", "--max-length", "2"}, flags...)
	}
	waitUntilLength := func(name, length string) {
		testcluster.Await(t, func() error { return errorIf(redisDo(t, server, "XLEN "+name) != length, "the length is not "+length) })
	}

	c.MustRun("policy", "set", "week", "--pattern", "*", "--max-age", "168h", "--priority", "-1")
	require.Equal(t, policyResult{Drops: expected}, testcluster.Decode[policyResult](t, c.MustRun(set("--dry-run", "--json")...)))
	declined := c.Run(set()...)
	requireFailure(t, declined, "nothing was changed", "--confirm y")
	require.Regexp(t, `app.log +8 +5 +2\n`, declined.Stdout)
	require.NotContains(t, c.MustRun("policy", "list").Stdout, "oops")
	require.Equal(t, policyResult{true, expected}, testcluster.Decode[policyResult](t, c.MustRun(set("--confirm", "y", "--json")...)))
	waitUntilLength("app.log", "2")

	declined = c.Run("import", file, "--prefix", "copy.", "--json")
	requireFailure(t, declined, "copy.app.log", "--confirm y")
	require.Equal(t, expected, testcluster.Decode[policyResult](t, declined).Drops)
	require.Equal(t, "0", redisDo(t, server, "EXISTS copy.app.log"))
	c.MustRun("import", file, "--prefix", "copy.", "--confirm", "y")
	waitUntilLength("copy.app.log", "2")

	c.MustRun("policy", "delete", "oops")
	c.MustRun("import", file, "--prefix", "aged.")
	redisDo(t, server, "XADD aged.app.log * f v")
	require.Equal(t, "11", redisDo(t, server, "XLEN aged.app.log"), "IDs from 1970 are under a limit of a week")

	type change struct {
		Action string
		Names  []string
		Drops  dropsResult
	}
	audit := testcluster.Decode[struct {
		Changes []change `json:"policy_changes"`
	}](t, c.MustRun("audit", "--json"))
	require.Equal(t, []change{{"set", []string{"week"}, dropsResult{}}, {"set", []string{"oops"}, expected}, {"delete", []string{"oops"}, dropsResult{}}}, audit.Changes)
	require.Contains(t, c.MustRun("audit").Stdout, "8 entries (5 undelivered, 2 pending) from 1 queue")
}

func TestRetention_ForcedCatalog_IsSuspendedUntilConfirmed(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{})
	d.AwaitSeated()
	d.MustRun("policy", "set", "short", "--pattern", "q", "--max-length", "1")
	d.Kill("n1", "n2")
	d.StartWorker()
	d.recover("--accept-loss", "--confirm-powered-off")
	for range 3 {
		redisDo(t, d.Redis("n3"), "XADD q * f v")
	}
	require.Equal(t, "3", redisDo(t, d.Redis("n3"), "XLEN q"))
	require.Contains(t, d.Run("status").Stdout, "policy confirm")
	require.Regexp(t, `(?s)suspended: up to 1 entry.*policy confirm`, d.MustRun("policy", "list").Stdout)
	requireFailure(t, d.Run("policy", "confirm"), "--confirm y")
	d.MustRun("policy", "confirm", "--confirm", "y")
	require.NotContains(t, d.Run("status").Stdout, "policy confirm")
	redisDo(t, d.Redis("n3"), "XADD q * f v")
	require.Equal(t, "1", redisDo(t, d.Redis("n3"), "XLEN q"))
}

func TestImport_RedisLacksCopiedEntries_AdvisesDeletionOnlyIfRedisMovedOn(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	source := startRedis(t, c.FreeAddress())
	fillAwkwardly(t, source, "busy")
	migrate := []string{"import", "--from", "redis://" + source.Options().Addr}
	stop := keepBusy(t, func() { source.Do(t.Context(), "XCLAIM", "busy", "g", "b", 0, "9-1") })
	requirePartlyDone(t, c.Run(migrate...), "it changed at the source")
	stop()

	redisDo(t, source, "XTRIM busy MAXLEN 10")
	requirePartlyDone(t, c.Run(migrate...), "to keep that copy", "queues delete")
	redisDo(t, source, "DEL busy")
	redisDo(t, source, "XADD busy 1-0 f v")
	afterLoss := c.Run(migrate...)
	requirePartlyDone(t, afterLoss, "keep the queue that is there")
	require.NotContains(t, afterLoss.Stdout, "delete")
}
