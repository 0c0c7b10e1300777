package secure

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

const (
	maxPasswordBytes = 1024
	maxPasswords     = 64
	// emptyFileGrace is how long a file may hold no password before none is accepted. `COMMAND > FILE` empties it briefly.
	emptyFileGrace = 5 * time.Second
)

var errNoPasswords = errors.New("it holds no password; a line that starts with # is a comment")

// Passwords are a few, all of which are accepted, so that clients can move from one to the next.
type Passwords struct {
	file watched[passwordList]
	// The first and the latest reload of an unbroken run that found no password.
	emptySince, emptyAt time.Time
}

type passwordList struct {
	first   string
	entries []*passwordEntry
}

// passwordEntry is shared by all consecutive lists that hold its password.
type passwordEntry struct {
	digest     [sha256.Size]byte
	validity   context.Context
	invalidate context.CancelFunc
}

// findEntry takes a time that tells nothing of the passwords, nor of which one matched.
func (l *passwordList) findEntry(password []byte) *passwordEntry {
	digest, index := sha256.Sum256(password), -1
	for i, entry := range l.entries {
		index = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], entry.digest[:]), i, index)
	}
	if index < 0 {
		return nil
	}
	return l.entries[index]
}

// newPasswordList reuses the entries of previous for the passwords that stay.
func newPasswordList(passwords []string, previous *passwordList) (*passwordList, error) {
	if len(passwords) == 0 {
		return nil, errNoPasswords
	}
	list := &passwordList{first: passwords[0]}
	for _, password := range passwords {
		if len(password) > maxPasswordBytes || len(passwords) > maxPasswords {
			return nil, fmt.Errorf("it may hold %d passwords of up to %d bytes, one on each line", maxPasswords, maxPasswordBytes)
		}
		entry := previous.findEntry([]byte(password))
		if entry == nil {
			entry = &passwordEntry{digest: sha256.Sum256([]byte(password))}
			entry.validity, entry.invalidate = context.WithCancel(context.Background())
		}
		if list.findEntry([]byte(password)) == nil {
			list.entries = append(list.entries, entry)
		}
	}
	return list, nil
}

// NewPasswords takes the value of an environment variable. A single line is a password even
// if it starts with #. Several lines are read as a file is.
func NewPasswords(text string) (*Passwords, error) {
	lines := splitLines(text)
	if len(lines) > 1 {
		lines = slices.DeleteFunc(lines, isComment)
	}
	list, err := newPasswordList(lines, &passwordList{})
	if err != nil {
		return nil, err
	}
	passwords := &Passwords{}
	passwords.file.current.Store(list)
	return passwords, nil
}

// LoadPasswords reads one from each line of a file that is neither blank nor a comment, and follows its changes until ctx ends.
func LoadPasswords(ctx context.Context, path string, log *slog.Logger) (*Passwords, error) {
	passwords := &Passwords{}
	passwords.file = watched[passwordList]{paths: []string{path}, parse: passwords.parseFile, log: log, replaced: invalidateRemoved}
	warnIfShared(log, path)
	if err := passwords.file.start(ctx, nil); err != nil {
		return nil, err
	}
	return passwords, nil
}

func (p *Passwords) parseFile(contents [][]byte) (*passwordList, error) {
	lines := slices.DeleteFunc(splitLines(string(contents[0])), isComment)
	previous := p.file.current.Load()
	if previous == nil {
		return newPasswordList(lines, &passwordList{})
	}
	if len(lines) > 0 {
		return newPasswordList(lines, previous)
	}
	if time.Since(p.emptyAt) > 2*reloadInterval {
		p.emptySince = time.Now()
	}
	p.emptyAt = time.Now()
	if time.Since(p.emptySince) < emptyFileGrace {
		return nil, fmt.Errorf("%w; if that lasts for %s, no password is accepted", errNoPasswords, emptyFileGrace)
	}
	p.file.log.Warn("the file holds no password, so none is accepted until one is added", "file", p.file.paths[0])
	return &passwordList{}, nil
}

func invalidateRemoved(previous, current *passwordList) {
	for _, entry := range previous.entries {
		if !slices.Contains(current.entries, entry) {
			entry.invalidate()
		}
	}
}

// Authenticate returns nil for a wrong password. For a right one, it returns a context that ends when the password is removed.
func (p *Passwords) Authenticate(attempt []byte) context.Context {
	if entry := p.file.current.Load().findEntry(attempt); entry != nil {
		return entry.validity
	}
	return nil
}

// First is the one that a client presents.
func (p *Passwords) First() string { return p.file.current.Load().first }
