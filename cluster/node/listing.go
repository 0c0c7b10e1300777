package node

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/recoveryfile"
	"github.com/requorum/requorum/cluster/store"
)

// Listing is what one stopped or damaged disk holds.
type Listing struct {
	Identity    *api.Identity
	Findings    []recoveryfile.Finding
	Quarantined []*api.Quarantined
	// Failure is why the database could not be read. The findings are then the files' word alone.
	Failure error
}

// List reads a disk, and changes nothing on it.
func List(disk vfs.FS, dir string) (*Listing, error) {
	listing, files := &Listing{}, recoveryfile.In(disk, dir)
	if listing.Failure = listing.read(disk, dir, files); listing.Failure == nil {
		return listing, nil
	} else if errors.Is(listing.Failure, store.ErrRefused) {
		return nil, listing.Failure
	}
	listing.Findings = nil
	err := files.Compare(0, nil, func(api.ReplicaID) (bool, error) { return false, nil }, func(finding recoveryfile.Finding) {
		if finding.State = recoveryfile.Unreadable; finding.Record.Replica != nil {
			finding.State, finding.Cause = recoveryfile.Valid, nil
		}
		listing.Findings = append(listing.Findings, finding)
	})
	if err != nil || len(listing.Findings) == 0 {
		return nil, errors.Join(fmt.Errorf("%w, and it has no recovery files", listing.Failure), err)
	}
	return listing, nil
}

func (l *Listing) read(disk vfs.FS, dir string, files recoveryfile.Folder) (err error) {
	s, err := store.Open(dir, store.Options{Disk: disk, Log: slog.Default(), ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if l.Identity, err = s.Identity(); err != nil {
		return err
	}
	if l.Quarantined, err = s.Quarantined(); err != nil {
		return err
	}
	records, err := s.Records()
	if err != nil {
		return err
	}
	return files.Compare(l.Identity.Store, records, s.Buried, func(finding recoveryfile.Finding) { l.Findings = append(l.Findings, finding) })
}
