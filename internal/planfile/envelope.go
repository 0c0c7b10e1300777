// Package planfile reads and writes the files that carry a recovery between its
// steps: what was collected from the nodes, and the plan made from it. Both are
// JSON with a version and a checksum.
package planfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dimchansky/utfbom"
)

// Version is that of both formats.
const Version = 1

// MaxBytes bounds a file. Info on a million queues takes about half of it.
const MaxBytes = 2 << 30

// The causes for which a file is refused.
var (
	ErrTruncated = errors.New("it is truncated")
	ErrEdited    = errors.New("it has been edited or damaged")
	ErrNewer     = errors.New("it is from a newer version of Requorum")
	ErrWrongKind = errors.New("it is not the kind of file expected")
	ErrCluster   = errors.New("it is from another cluster")
)

// Envelope begins each file.
type Envelope struct {
	Version int    `json:"version"`
	Kind    string `json:"kind"`
	// Checksum covers the content and not the layout, so line endings may change.
	Checksum string    `json:"checksum"`
	Cluster  string    `json:"cluster"`
	Created  time.Time `json:"created"`
}

type document interface{ envelope() *Envelope }

func (e *Envelope) envelope() *Envelope { return e }

func checksum(file document) (string, error) {
	envelope := file.envelope()
	defer func(kept string) { envelope.Checksum = kept }(envelope.Checksum)
	envelope.Checksum = ""
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func encode(file document) ([]byte, error) {
	sum, err := checksum(file)
	if err != nil {
		return nil, err
	}
	file.envelope().Checksum = sum
	var content bytes.Buffer
	encoder := json.NewEncoder(&content)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(file)
	return content.Bytes(), err
}

func decode(in io.Reader, kind string, file document) error {
	limited := &io.LimitedReader{R: utfbom.SkipOnly(in), N: MaxBytes}
	decoder := json.NewDecoder(limited)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(file) // A field that does not fit leaves the others decoded.
	switch envelope := file.envelope(); {
	case limited.N == 0:
		return fmt.Errorf("it is over %d GiB", MaxBytes>>30)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return ErrTruncated
	case errors.As(err, new(*json.SyntaxError)):
		return fmt.Errorf("%w: it is not valid JSON: %w", ErrEdited, err)
	case envelope.Version > Version:
		return fmt.Errorf("%w: its format is version %d, and this program reads version %d", ErrNewer, envelope.Version, Version)
	case envelope.Kind == "" && err != nil:
		return fmt.Errorf("%w: %w", ErrWrongKind, err)
	case envelope.Kind != kind:
		return fmt.Errorf("%w: its kind is %q, not %q", ErrWrongKind, envelope.Kind, kind)
	case err != nil:
		return fmt.Errorf("%w: %w", ErrEdited, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: something follows its end", ErrEdited)
	}
	if sum, err := checksum(file); err != nil || sum != file.envelope().Checksum {
		return fmt.Errorf("%w: its content does not match its checksum", ErrEdited)
	}
	return nil
}
