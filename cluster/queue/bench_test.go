package queue

import (
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
)

// BenchmarkThroughput gives the cost for each entry of 256 bytes, the store's included.
func BenchmarkThroughput(b *testing.B) {
	capped := add
	capped.Flags, capped.Length = AutoID|TrimLength, 10_000
	for name, command := range map[string]Command{"XADD": add, "XADD MAXLEN": capped} {
		b.Run(name, func(b *testing.B) {
			r := openReplica(b, vfs.Default, api.Kind_KIND_STREAM)
			entry := slices.Repeat([][]byte{command.Append(nil)}, 128)
			b.ResetTimer()
			for added := 0; added < b.N; added += len(entry) {
				r.applyBytes(entry...)
			}
		})
	}
	for _, kind := range []api.Kind{api.Kind_KIND_STREAM, api.Kind_KIND_QUEUE} {
		b.Run("consume "+kind.String(), func(b *testing.B) {
			r := openReplica(b, vfs.Default, kind)
			r.fill(b.N+500, 0)
			b.ResetTimer()
			for taken := 0; taken < b.N; taken += 100 {
				r.apply(deliver("c", 100))
				r.apply(ack(taken, 100))
			}
		})
	}
}

// BenchmarkSize gives the cost of one command alone in its log entry.
func BenchmarkSize(b *testing.B) {
	for _, size := range []struct {
		name             string
		entries, pending int
	}{{"small", 10_000, 10_000}, {"large", 10_000_000, 1_000_000}} {
		b.Run(size.name, func(b *testing.B) {
			r := openReplica(b, vfs.Default, api.Kind_KIND_STREAM)
			r.fill(size.entries, size.pending)
			measure := func(name string, command func(i int) Command) {
				b.Run(name, func(b *testing.B) {
					for i := 0; b.Loop(); i++ {
						r.apply(command(i))
					}
				})
			}
			within := func(i, n int) ID { return ID{1000, uint64(i * 7919 % n)} }
			measure("XRANGE", func(i int) Command {
				return Command{Op: OpRange, ID: within(i, size.entries), End: MaxID, Count: 10}
			})
			measure("XAUTOCLAIM", func(i int) Command {
				return Command{Op: OpAutoClaim, Group: "g", Consumer: "d", ID: ID{1000, uint64(i * 10 % size.pending)}, Count: 10}
			})
			measure("XACK", func(i int) Command {
				if i > 0 && i%size.pending == 0 { // Counted too, but a hundred times rarer than the acknowledgements.
					r.apply(Command{Op: OpSetGroupID, Group: "g"})
					r.fill(0, size.pending)
				}
				return ack(i%size.pending, 1)
			})
			measure("XADD", func(int) Command { return add })
		})
	}
}
