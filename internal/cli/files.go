package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/internal/display"
)

func addOutputFlag(cmd *cobra.Command) *string {
	output := cmd.Flags().StringP("output", "o", "", "the `file` to write")
	_ = cmd.MarkFlagRequired("output") // Fails only if there is no such flag.
	return output
}

// writeFile replaces a file in one step. A device or pipe, such as /dev/stdout, is written to instead.
func writeFile(path string, encode func() ([]byte, error)) error {
	content, err := encode()
	if err != nil {
		return err
	}
	write := replaceFile
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		write = os.WriteFile
	}
	if err := write(path, content, 0o600); err != nil {
		return fmt.Errorf("cannot write %s: %w", display.Name(path), err)
	}
	return nil
}

// replaceFile gives the file that mode, whatever the old one had.
func replaceFile(path string, content []byte, mode os.FileMode) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // It does nothing after a success.
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// readFile says how to make the file again if it is refused.
func readFile[Content any](path, maker string, read func(io.Reader) (Content, error)) (content Content, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer func() { _ = file.Close() }()
	if content, err = read(file); err != nil {
		return content, fmt.Errorf("%s is refused, and nothing was changed: %w. Make it again with `requorum recover %s`", display.Name(path), err, maker)
	}
	return content, nil
}
