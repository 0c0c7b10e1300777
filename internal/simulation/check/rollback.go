package check

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

// StoreCopy describes a copy of one store.
type StoreCopy struct {
	Dir string
	// Position is how far the store had come when it was copied.
	Position *api.StorePosition
	Replicas []api.ReplicaID
}

func openReadOnly(disk vfs.FS, dir string) (*store.Store, error) {
	return store.Open(dir, store.Options{Disk: disk, Log: slog.New(slog.DiscardHandler), ReadOnly: true})
}

// ReadStoreCopy reads the store in dir, which must belong to a cluster.
func ReadStoreCopy(disk vfs.FS, dir string) (_ StoreCopy, err error) {
	opened, err := openReadOnly(disk, dir)
	if err != nil {
		return StoreCopy{}, err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	identity, err := opened.Identity()
	if err != nil {
		return StoreCopy{}, err
	}
	if identity.Cluster == 0 || len(identity.History) == 0 {
		return StoreCopy{}, fmt.Errorf("store %s has not joined a cluster", dir)
	}
	copied := StoreCopy{Dir: dir, Position: identity.History[len(identity.History)-1]}
	copied.Position.QueueSequence, copied.Position.CatalogSequence = opened.GetSequences()
	records, err := opened.Records()
	for _, record := range records {
		copied.Replicas = append(copied.Replicas, record.Replica.Id)
	}
	return copied, err
}

// IsBehind reports whether one of the positions shows that the original store went on after the copy was taken.
func (c StoreCopy) IsBehind(positions []*api.StorePosition) bool {
	own := c.Position
	return slices.ContainsFunc(positions, func(seen *api.StorePosition) bool {
		hasLaterSync := seen.QueueSequence > own.QueueSequence || seen.CatalogSequence > own.CatalogSequence
		return seen.Store == own.Store && (seen.IncarnationNumber > own.IncarnationNumber || seen.IncarnationNumber == own.IncarnationNumber && hasLaterSync)
	})
}

// IsRecorded reports whether one of the positions covers all writes to queues that the copy holds.
func (c StoreCopy) IsRecorded(positions []*api.StorePosition) bool {
	return slices.ContainsFunc(positions, func(seen *api.StorePosition) bool {
		return seen.Store == c.Position.Store && seen.QueueSequence >= c.Position.QueueSequence
	})
}

// VerifyAbstains checks that message is neither a vote nor an acknowledgement of one of the rolled-back replicas.
func VerifyAbstains(host string, rolledBack []api.ReplicaID, message *wire.Envelope) error {
	messageType := message.Raft.GetType()
	isPromise := (messageType == raftpb.MsgVoteResp || messageType == raftpb.MsgAppResp) && !message.Raft.GetReject()
	if isPromise && slices.Contains(rolledBack, message.From.Replica) {
		return fmt.Errorf("rollback: replica %s on %s was rolled back, and sent %s in group %s", message.From.Replica, host, messageType, message.Group)
	}
	return nil
}

// verifyRollbackIsReal checks that a store records a rollback only if it was given a fault that can cause one.
func verifyRollbackIsReal(where string, identity *api.Identity, faults StoreFaults) error {
	if identity.Rollback != nil && !faults.IsCopied && !faults.IsFlipped {
		return fmt.Errorf("false rollback: %s has kept all that it synced, and was taken out of service because %s", where, identity.Rollback.Cause)
	}
	return nil
}
