//go:build !linux

package store

import "github.com/cockroachdb/pebble/v2/vfs"

// SystemDisk is the machine's file system.
func SystemDisk() vfs.FS { return vfs.Default }
