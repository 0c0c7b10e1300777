// Package recoveryfile keeps one small file for each replica, beside its store.
// A file repeats the replica's record as of a moment when that was durable, so it
// lists a disk whose database will not open, and exposes one that has lost data.
package recoveryfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// Version is the format that this release writes.
const Version = 1

const (
	magic = "RQRF"
	// The magic, then the version, the body's length and its CRC-32C, each 4 bytes, big end first.
	headerSize = 16
	// A record is a few hundred bytes. Nothing larger is read.
	maxSize = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode makes a file's contents.
func Encode(record *api.RecoveryRecord) ([]byte, error) {
	file, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, headerSize, 384), record)
	if err != nil {
		return nil, err
	}
	copy(file, magic)
	binary.BigEndian.PutUint32(file[4:], Version)
	binary.BigEndian.PutUint32(file[8:], uint32(len(file)-headerSize))
	binary.BigEndian.PutUint32(file[12:], crc32.Checksum(file[headerSize:], castagnoli))
	return file, nil
}

// Decode reads a file's contents. Files are overwritten in place, so bytes may follow the body.
func Decode(file []byte) (*api.RecoveryRecord, error) {
	switch {
	case len(file) == 0:
		return nil, errors.New("it is empty")
	case len(file) < headerSize || !bytes.HasPrefix(file, []byte(magic)):
		return nil, errors.New("it has no header")
	}
	if version := binary.BigEndian.Uint32(file[4:]); version != Version {
		return nil, fmt.Errorf("it has version %d, and this release reads %d", version, Version)
	}
	body, length := file[headerSize:], binary.BigEndian.Uint32(file[8:])
	if uint64(length) > uint64(len(body)) || crc32.Checksum(body[:length], castagnoli) != binary.BigEndian.Uint32(file[12:]) {
		return nil, errors.New("it is torn or damaged")
	}
	record := &api.RecoveryRecord{}
	if err := proto.Unmarshal(body[:length], record); err != nil || record.Replica == nil || record.Progress == nil {
		return nil, errors.New("it is incomplete")
	}
	return record, nil
}
