package process

import (
	"errors"
	"os"
	"slices"
	"strings"
)

// ClearEnvironment unsets every variable that starts with one of the prefixes, for this process and its children.
func ClearEnvironment(prefixes ...string) (err error) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	return err
}
