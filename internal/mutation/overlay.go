// Package mutation changes source code for one build, through the compiler's
// overlay, and leaves the files as they are. Its test takes out one safety guard
// at a time, and expects a named test to notice:
//
//	go test -tags mutation ./internal/mutation
package mutation

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Edit replaces text that occurs exactly once in a file.
type Edit struct{ File, Old, New string }

// Overlay writes edited copies to dir, and returns the file to give to go's
// -overlay flag. Files that are not absolute are taken from root.
func Overlay(dir, root string, edits ...Edit) (string, error) {
	copies := map[string]string{}
	for i, edit := range edits {
		original := edit.File
		if !filepath.IsAbs(original) {
			original = filepath.Join(root, original)
		}
		latest, edited := copies[original]
		if !edited {
			latest = original
		}
		source, err := os.ReadFile(latest)
		if err != nil {
			return "", err
		}
		if count := strings.Count(string(source), edit.Old); count != 1 {
			return "", fmt.Errorf("%s has %q %d times, and should have it once; bring the edit up to date", edit.File, edit.Old, count)
		}
		copies[original] = filepath.Join(dir, fmt.Sprintf("edit%d.go", i))
		if err := os.WriteFile(copies[original], []byte(strings.Replace(string(source), edit.Old, edit.New, 1)), 0o600); err != nil {
			return "", err
		}
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o600)
}
