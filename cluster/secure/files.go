package secure

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	reloadInterval = time.Second
	// settleTime is how long changed files must stay as they are. Half of a list would close the connections of the other half.
	settleTime = 100 * time.Millisecond
	// maxFileBytes fits a system's whole bundle of CAs several times.
	maxFileBytes = 1 << 20
)

// ReadFile reads a small text file as UTF-8. It decodes UTF-16 that has a byte order mark.
func ReadFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFileBytes>>20)
	}
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err == nil && bytes.IndexByte(content, 0) >= 0 {
		return nil, fmt.Errorf("%s has NUL bytes, as a binary file or UTF-16 without a byte order mark does; save it as UTF-8 text", path)
	}
	return content, err
}

// splitLines returns the lines that are not blank, trimmed. LF, CRLF and CR all end a line.
// So does a byte order mark, which is left in the middle when files are concatenated.
func splitLines(text string) (lines []string) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' || r == '\ufeff' }) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func isComment(line string) bool { return strings.HasPrefix(line, "#") }

// ParseCertificates reads PEM. It refuses a bundle of which any part is damaged, where Go's own parser skips that part.
func ParseCertificates(content []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("it holds something other than a certificate: %w", err)
		}
		certificates = append(certificates, certificate)
	}
	if begun := bytes.Count(content, []byte("-----BEGIN")); begun == 0 || begun != len(certificates) {
		return nil, fmt.Errorf("it is cut short, or is not PEM: %d whole certificates were found", len(certificates))
	}
	return certificates, nil
}

// watched is a value made from files. It is the last one that they made without an error.
type watched[Value any] struct {
	paths []string
	parse func(contents [][]byte) (*Value, error)
	log   *slog.Logger
	// isOptional has a missing file read as empty.
	isOptional bool
	// replaced, if set, is called after a reload has put current to use.
	replaced func(previous, current *Value)

	current  atomic.Pointer[Value]
	contents [][]byte
}

func (w *watched[Value]) readFiles() ([][]byte, error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		content, err := ReadFile(path)
		if err != nil && (!w.isOptional || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		contents[i] = content
	}
	return contents, nil
}

func (w *watched[Value]) load() (changed bool, err error) {
	contents, err := w.readFiles()
	if err != nil || slices.EqualFunc(contents, w.contents, bytes.Equal) {
		return false, err
	}
	previous := w.current.Load()
	if previous != nil {
		time.Sleep(settleTime)
		if again, err := w.readFiles(); err != nil || !slices.EqualFunc(contents, again, bytes.Equal) {
			return false, err
		}
	}
	value, err := w.parse(contents)
	if err != nil {
		return false, err
	}
	w.contents = contents
	w.current.Store(value)
	if previous != nil && w.replaced != nil {
		w.replaced(previous, value)
	}
	return true, nil
}

// start loads the files, and then follows them until ctx ends. It calls checked, if given, after each look.
func (w *watched[Value]) start(ctx context.Context, checked func()) error {
	if _, err := w.load(); err != nil {
		return err
	}
	go func() {
		files, failures := strings.Join(w.paths, ", "), newThrottle(w.log, time.Hour)
		for ticks := time.Tick(reloadInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			changed, err := w.load()
			if err != nil {
				failures.warn("cannot reload; what was loaded before stays in use", "files", files, err.Error())
			} else {
				failures.forget()
			}
			if checked != nil {
				checked()
			}
			if changed {
				w.log.Info("reloaded", "files", files)
			}
		}
	}()
	return nil
}

func warnIfShared(log *slog.Logger, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o006 != 0 {
		log.Warn("every user of this machine has access to a secret; run chmod 600 on it", "file", path)
	}
}
