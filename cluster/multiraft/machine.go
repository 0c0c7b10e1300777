package multiraft

import (
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// Machine is the state that a group replicates. One goroutine calls it.
//
// What it stores must depend on the log alone, byte for byte: not on when Flush
// is called, nor on whether read-only commands ran, nor on being reopened. The
// state given to a call is valid during that call only.
type Machine interface {
	// Apply runs one command and appends its answer to reply. nowMs is the time
	// that the leader wrote in the entry; it can go backwards. News is whether
	// a blocked reader might now get another answer.
	Apply(state store.State, nowMs int64, command, reply []byte) (answer []byte, news bool)
	// EndEntry follows the last command of each log entry.
	EndEntry(state store.State)
	// Forced records a forced recovery.
	Forced(state store.State, nowMs int64, forced *api.Forced)
	// Flush writes out whatever the calls since the last Flush kept in memory,
	// and fills in mark. applied is the index of the last entry.
	Flush(state store.State, applied uint64, mark *api.Mark)
}
