package recoveryfile

import (
	"errors"
	"fmt"
	"sync"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// State is how a replica's file and its store compare.
type State string

const (
	// Valid agrees with the store.
	Valid State = "valid"
	// Stale is older than the store, as it rightly is after a crash.
	Stale State = "stale"
	// Missing is a replica with no file.
	Missing State = "missing"
	// Unreadable is empty, torn, of an unknown version, or not that replica's.
	Unreadable State = "unreadable"
	// Leftover is the file of a replica that was removed, or of a store that was wiped.
	Leftover State = "leftover"
	// Ahead proves that the store has lost synced data.
	Ahead State = "ahead"
)

// Finding is what one replica's file, or the lack of it, shows.
type Finding struct {
	Replica api.ReplicaID
	State   State
	// Cause is set unless it is valid.
	Cause error
	// Record is the store's if it has one, and otherwise the file's if that can be read.
	Record store.Record
	Stored bool
}

// Compare holds a store's records against its files, and passes each finding to
// report, one at a time. Only the applied index counts, since a log's tail may
// rightly be truncated; and a tombstone overrules a file.
func (f Folder) Compare(id api.StoreID, records []store.Record, buried func(api.ReplicaID) (bool, error), report func(Finding)) error {
	unseen := make(map[api.ReplicaID]store.Record, len(records))
	for _, record := range records {
		unseen[record.Replica.Id] = record
	}
	var mu sync.Mutex
	var failure error
	err := f.Read(func(file File) {
		mu.Lock()
		defer mu.Unlock()
		record, stored := unseen[file.Replica]
		delete(unseen, file.Replica)
		finding := Finding{Replica: file.Replica, Record: record, Stored: stored}
		if stored {
			finding.State, finding.Cause = judge(file, id, record)
		} else {
			gone, err := buried(file.Replica)
			failure = errors.Join(failure, err)
			finding.State, finding.Cause = judgeOrphan(file, id, gone)
			finding.Record = store.Record{Replica: file.Record.GetReplica(), Progress: file.Record.GetProgress()}
		}
		report(finding)
	})
	for _, record := range records {
		if _, missing := unseen[record.Replica.Id]; missing {
			report(Finding{Replica: record.Replica.Id, State: Missing, Cause: errors.New("it is missing"), Record: record, Stored: true})
		}
	}
	return errors.Join(err, failure)
}

func judge(file File, id api.StoreID, record store.Record) (State, error) {
	if file.Err != nil {
		return Unreadable, file.Err
	}
	switch filed, stored := file.Record.Progress.Applied, record.Progress.Applied; {
	case file.Record.Store != id || file.Record.Replica.Group != record.Replica.Group || file.Record.Replica.Epoch != record.Replica.Epoch:
		return Unreadable, errors.New("it is of another store or epoch")
	case filed > stored:
		return Ahead, fmt.Errorf("the store had applied entry %d, and now has %d", filed, stored)
	case filed < stored:
		return Stale, fmt.Errorf("it is at entry %d, and the store at %d", filed, stored)
	default:
		return Valid, nil
	}
}

func judgeOrphan(file File, id api.StoreID, buried bool) (State, error) {
	switch {
	case buried:
		return Leftover, errors.New("its replica was removed")
	case file.Err != nil:
		return Leftover, file.Err
	case file.Record.Store != id:
		return Leftover, errors.New("it is of a store that was here before")
	default:
		return Ahead, errors.New("the store had this replica, and has no record of it now")
	}
}
