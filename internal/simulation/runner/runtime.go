package runner

import (
	"path/filepath"

	"github.com/requorum/requorum/internal/mutation"
)

// steadyRuntime takes out of Go's runtime all that would make two runs of one
// seed differ. With one processor and no collector of its own accord, goroutines
// in a synctest bubble then run one at a time, in an order that depends only on
// what they have done.
func steadyRuntime(goroot string) []mutation.Edit {
	edit := func(file, old, replacement string) mutation.Edit {
		return mutation.Edit{File: filepath.Join(goroot, "src", file), Old: old, New: replacement}
	}
	return []mutation.Edit{
		// Hash keys are fixed, and a bubble has its own stream for map order and math/rand.
		edit("runtime/rand.go", "globalRand.state.Init(*seed)", "globalRand.state.Init([32]byte{})"),
		edit("runtime/rand.go", "func rand() uint64 {", "func rand() uint64 {\nif getg().bubble != nil { return bubbleRand() }"),
		edit("runtime/rand.go", "var readRandomFailed bool", `var readRandomFailed bool
			var bubbleState uint64
			//go:nosplit
			func bubbleRand() uint64 {
				bubbleState += 0xa0761d6478bd642f
				high, low := math.Mul64(bubbleState, bubbleState^0xe7037ed1a0b428db)
				return high ^ low
			}`),
		// That stream also chooses among a select's cases, timers of one instant, and goroutines that are ready.
		edit("runtime/select.go", "cheaprandn(uint32(norder + 1))", "randn(uint32(norder + 1))"),
		edit("runtime/time.go", "t.rand = cheaprand()", "t.rand = uint32(bubbleRand())"),
		edit("runtime/proc.go", "if randomizeScheduler && next && randn(2) == 0 {", "if next && (gp.bubble == nil || bubbleRand()&1 == 0) {"),
		// Addresses vary, so a map with interface keys, such as a context's children, must not order them by address.
		edit("runtime/alg.go", "func interhash(p unsafe.Pointer, h uintptr) uintptr {", `func interhash(p unsafe.Pointer, h uintptr) uintptr {
			if key := (*iface)(p); key.tab != nil && key.tab.Type.IsDirectIface() && spanOf(uintptr(key.data)) != nil { return h }`),
		// Nothing depends on real time: no preemption, no turns for fairness, no starving mutexes.
		edit("runtime/proc.go", "func retake(now int64) uint32 {", "func retake(now int64) uint32 {\nif now != 0 { return 0 }"),
		edit("runtime/proc.go", "if pp.schedtick%61 == 0 && !sched.runq.empty() {", "if false {"),
		edit("internal/sync/mutex.go", "starvationThresholdNs = 1e6", "starvationThresholdNs = 1e18"),
		// Time moves on while a goroutine waits for a lock, since its holder may be waiting for the disk.
		edit("runtime/runtime2.go", "var isIdleInSynctest = [len(waitReasonStrings)]bool{", `var isIdleInSynctest = [len(waitReasonStrings)]bool{
			waitReasonSyncMutexLock: true, waitReasonSyncRWMutexLock: true, waitReasonSyncRWMutexRLock: true,`),
	}
}
