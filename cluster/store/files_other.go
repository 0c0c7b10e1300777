//go:build !linux

package store

import "github.com/cockroachdb/pebble/v2/vfs"

// GetBirthTimeNs returns 0: only Linux's birth times are known to change with every copy.
func (*Store) GetBirthTimeNs() int64 { return 0 }

func dropPageCache(vfs.File) {}
