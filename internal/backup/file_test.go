package backup

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

func sample(t testing.TB) string {
	content, err := os.ReadFile("testdata/version-1.jsonl")
	require.NoError(t, err)
	return string(content)
}

func fixed(name string, failure error, records ...queue.Record) Queue {
	return Queue{Name: name, Kind: api.Kind_KIND_STREAM, Read: func(_ context.Context, visit Visitor) (err error) {
		for i := 0; i < len(records) && err == nil; i++ {
			err = visit(records[i])
		}
		return errors.Join(err, failure)
	}}
}

func export(t testing.TB, queues ...Queue) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "export"))
	require.NoError(t, err)
	_, err = Export(t.Context(), out, queues, func(int) {})
	require.NoError(t, errors.Join(err, out.Close()))
	content, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	return string(content)
}

func contents(t testing.TB, text string) map[string][]queue.Record {
	file, err := ReadFile(t.Context(), strings.NewReader(text))
	require.NoError(t, err)
	found := map[string][]queue.Record{}
	for _, q := range file.Queues {
		require.NoError(t, q.Read(t.Context(), func(r queue.Record) error {
			found[q.Name] = append(found[q.Name], r)
			return nil
		}))
	}
	return found
}

func TestVersion1IsReadHoweverItWasSaved(t *testing.T) {
	clean, id := sample(t), queue.ID{Ms: 1700000000000}
	orders := []queue.Record{
		{Type: queue.EntryRecord, ID: id, Body: queue.JoinFields([]string{"item", "café", "raw", "\xff\x00"})},
		{Type: queue.GroupRecord, Group: "billing", ID: id, Count: 1},
		{Type: queue.ConsumerRecord, Group: "billing", Consumer: "worker-1", TimeMs: 1700000000500, ActiveMs: 1700000000400},
		{Type: queue.PendingRecord, Group: "billing", Consumer: "worker-1", ID: id, TimeMs: 1700000000400, Count: 2},
		{Type: queue.TotalsRecord, ID: id.Next(), MaxDeleted: id.Next(), Count: 2},
	}
	require.Equal(t, clean, export(t, fixed("orders", nil, orders...)))
	for _, text := range []string{
		clean, "\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n\r\n"), strings.TrimSpace(clean),
		strings.NewReplacer(`":`, `": `, "é", `\u00e9`).Replace(clean),
	} {
		require.Equal(t, map[string][]queue.Record{"orders": orders}, contents(t, text))
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	clean := sample(t)
	lines := slices.Collect(strings.Lines(clean))
	unsummed := clean[:strings.Index(clean, `,"sha256"`)] + "}}\n" + lines[7]
	for want, text := range map[string]string{
		"not that of an export file": "a,b\n",
		"has version 2":              strings.Replace(clean, `"version":1`, `"version":2`, 1),
		"line 7: queue \"orders\"":   strings.Replace(clean, "café", "cafe", 1),
		"not UTF-8":                  strings.Replace(clean, "é", "\xe9", 1),
		"line 4: it is repeated":     strings.Replace(clean, lines[2], lines[2]+lines[2], 1),
		"in the file twice":          strings.Join(slices.Concat(lines[:7], lines[1:]), ""),
		"should have 1 queues":       lines[0] + lines[7],
		"more after":                 clean + clean,
		"is not listed":              strings.Replace(clean, lines[4], "", 1),
		"unknown field":              strings.Replace(clean, "deliveries", "count", 1),
		"each with a value":          strings.Replace(clean, `"item",`, "", 1),
		"below what the queue hold":  strings.Replace(unsummed, `"entries_added":2`, `"entries_added":0`, 1),
	} {
		_, err := ReadFile(t.Context(), strings.NewReader(text))
		require.ErrorContains(t, err, want)
	}
	for size := range len(clean) - 1 {
		_, err := ReadFile(t.Context(), strings.NewReader(clean[:size]))
		require.Error(t, err, "cut to %d bytes", size)
	}
}

func TestAnyBytesSurvive(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		word := func() string {
			return string(rapid.SliceOf(rapid.Byte()).Draw(r, "bytes")) + rapid.String().Draw(r, "text")
		}
		name, group, id := word(), word(), queue.ID{Ms: rapid.Uint64().Draw(r, "ms"), Sequence: rapid.Uint64Min(1).Draw(r, "sequence")}
		records := []queue.Record{
			{Type: queue.EntryRecord, ID: id, Body: queue.JoinFields([]string{word(), word()})},
			{Type: queue.GroupRecord, Group: group, Count: queue.Unset},
			{Type: queue.ConsumerRecord, Group: group, Consumer: word(), ActiveMs: queue.Unset},
			{Type: queue.TotalsRecord, ID: id, Count: 1},
		}
		require.Equal(r, records, contents(t, export(t, fixed(name, nil, records...)))[name])
	})
}

func TestQueueThatFailsHalfwayIsLeftOutWhole(t *testing.T) {
	large := queue.Record{Type: queue.EntryRecord, ID: queue.ID{Ms: 1}, Body: queue.JoinFields([]string{"f", strings.Repeat("v", queue.PartBytes)})}
	text := export(t, fixed("broken", errors.New("gone"), large), fixed("whole", nil, queue.Record{Type: queue.TotalsRecord}))
	require.NotContains(t, text, "broken")
	require.Contains(t, text, `"omitted":1`)
	require.Len(t, contents(t, text), 1)
}

// FuzzReadFile checks that no file causes a panic, and that one which is accepted means the same when written again.
func FuzzReadFile(f *testing.F) {
	clean := sample(f)
	f.Add([]byte(clean))
	f.Add([]byte(clean[:strings.Index(clean, `,"sha256"`)] + "}}\n" + `{"done":{"queues":1}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := ReadFile(t.Context(), bytes.NewReader(data)); err == nil {
			require.Equal(t, contents(t, string(data)), contents(t, export(t, file.Queues...)))
		}
	})
}
