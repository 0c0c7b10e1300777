package resp

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/store"
)

func contents(t *testing.T, batch *store.Batch, data api.DataID) map[string]string {
	all := map[string]string{}
	err := batch.Update(data, func(state store.State) {
		state.Ascend(nil, nil, func(key, value []byte) bool {
			all[string(key)] = string(value)
			return true
		})
	})
	require.NoError(t, err)
	return all
}

// replay applies a log as another replica might: flushing and reopening at other times, and running no reads.
func replay(t *testing.T, log []logEntry, kind api.Kind, random *rand.Rand) map[string]string {
	batch := newStore(t).NewBatch()
	var machine *queue.Machine
	for len(log) > 0 {
		pass := log[:min(len(log), 1+random.IntN(30))]
		log = log[len(pass):]
		err := batch.Update(1, func(state store.State) {
			if machine == nil || random.IntN(2) == 0 {
				machine = queue.Open(state, kind)
			}
			for _, entry := range pass {
				for _, call := range entry.calls {
					if !call.ReadOnly {
						machine.Apply(state, entry.nowMs, call.Command, nil)
					}
				}
				machine.EndEntry(state)
			}
			machine.Flush(state, 0, &api.Mark{})
		})
		require.NoError(t, err)
		require.NoError(t, batch.Commit())
	}
	return contents(t, batch, 1)
}

func TestStoredBytesDependOnTheLogAlone(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			kind := []api.Kind{api.Kind_KIND_STREAM, api.Kind_KIND_QUEUE}[seed%2]
			r, script := newRig(t, kind, Limits{}), newScript(seed)
			c := r.connect(t)
			play := func(lines ...string) {
				c.send(lines...)
				for range lines {
					c.read()
				}
			}
			for range 200 {
				play(slices.DeleteFunc(script.pipeline(), func(line string) bool { return line == "DEL a" })...)
			}
			r.locked(func() {
				q := r.queues["a"]
				require.Equal(t, contents(t, r.batch, q.data), replay(t, q.log, kind, script.Rand))
			})

			play("XTRIM a MAXLEN 0", "XGROUP DESTROY a g", "XGROUP DESTROY a h", "XCFGSET a IDMP-DURATION 7")
			r.locked(func() { require.Len(t, contents(t, r.batch, r.queues["a"].data), 1, "only the header should remain") })
		})
	}
}
