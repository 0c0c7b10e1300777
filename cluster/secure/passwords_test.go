package secure_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/requorum/requorum/cluster/secure"
)

func writePasswordFile(t *testing.T, content string) (path string) {
	path = filepath.Join(t.TempDir(), "passwords")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func encodeUTF16(t *testing.T, text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestLoadPasswords_AnyEncodingOrLineEnd_SkipsComments(t *testing.T) {
	const text = "#\n#old-secret\n  # indented\n\nfirst\nsecond#ü\n"
	for name, content := range map[string]string{
		"LF":           text,
		"CRLF":         strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":           strings.ReplaceAll(text, "\n", "\r"),
		"UTF-8 BOM":    "\ufeff" + text,
		"concatenated": "\ufefffirst\n\ufeff" + text,
		"UTF-16LE":     encodeUTF16(t, text, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":     encodeUTF16(t, text, unicode.BigEndian, unicode.UseBOM),
	} {
		passwords, err := secure.LoadPasswords(t.Context(), writePasswordFile(t, content), quiet)
		require.NoError(t, err, name)
		require.Equal(t, "first", passwords.First(), name)
		for _, attempt := range []string{"first", "second#ü", "second", "", "#", "#old-secret", "old-secret", "# indented", "\ufeff#"} {
			require.Equal(t, slices.Contains([]string{"first", "second#ü"}, attempt), passwords.Authenticate([]byte(attempt)) != nil, "%s: %q", name, attempt)
		}
	}
}

func TestLoadPasswords_UnusableFile_IsRejectedWithCause(t *testing.T) {
	for cause, content := range map[string]string{
		"starts with # is a comment":       "#secret\n",
		"UTF-16 without a byte order mark": encodeUTF16(t, "secret\n", unicode.LittleEndian, unicode.IgnoreBOM),
		"up to 1024 bytes":                 strings.Repeat("x", 1025),
	} {
		_, err := secure.LoadPasswords(t.Context(), writePasswordFile(t, content), quiet)
		require.ErrorContains(t, err, cause)
	}
}

func TestNewPasswords_NumberSign_IsCommentOnlyAmongSeveralLines(t *testing.T) {
	for text, expected := range map[string]string{"#secret\n": "#secret", "#old\nnew": "new"} {
		passwords, err := secure.NewPasswords(text)
		require.NoError(t, err)
		require.Equal(t, expected, passwords.First())
	}
}

func TestLoadPasswords_LastPasswordRemoved_IsRejectedAfterGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := writePasswordFile(t, "leaked\n")
		passwords, err := secure.LoadPasswords(t.Context(), path, quiet)
		require.NoError(t, err)
		validity := passwords.Authenticate([]byte("leaked"))
		keepContent := func(content string, duration time.Duration) {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			time.Sleep(duration)
		}
		for range 3 {
			keepContent("", 3*time.Second)
			keepContent("leaked\n", 3*time.Second)
		}
		require.NoError(t, validity.Err(), "the file was empty only while it was rewritten")

		keepContent("#leaked\n", 8*time.Second)
		require.Error(t, validity.Err())
		require.Nil(t, passwords.Authenticate([]byte("leaked")))
		require.Nil(t, passwords.Authenticate(nil))

		keepContent("new\n", 2*time.Second)
		require.NotNil(t, passwords.Authenticate([]byte("new")))
	})
}
