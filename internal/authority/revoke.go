package authority

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"

	"github.com/requorum/requorum/cluster/secure"
)

// ReadRevocations reads the revocation list of a holder's directory or a CA's. Without the file, it is empty.
func ReadRevocations(dir string) (secure.RevocationList, error) {
	path := filepath.Join(dir, secure.RevocationFile)
	content, err := secure.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list, err := secure.ParseRevocationList(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

// Revoke adds to the revocation list of a holder's directory or a CA's. It never removes an entry.
func Revoke(dir string, added secure.RevocationList) error {
	list, err := ReadRevocations(dir)
	if err != nil {
		return err
	}
	maps.Copy(list, added)
	// Whoever can read the bundle must be able to read the list.
	return writeFileLike(dir, file{secure.RevocationFile, list.Encode()}, secure.BundleFile)
}
