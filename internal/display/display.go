// Package display makes users' text safe to show. A queue's name is arbitrary
// bytes, and must neither drive a terminal nor change a printed command.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Name shows a name as one word: as it is when that is unambiguous, and
// otherwise in double quotes with escapes. No two names look the same.
func Name(name string) string {
	if name != "" && printable(name) && !strings.ContainsAny(name, ` ",\`) {
		return name
	}
	return strconv.Quote(name)
}

// Names shows a list of names, separated by commas.
func Names(names []string) string {
	shown := make([]string, len(names))
	for i, name := range names {
		shown[i] = Name(name)
	}
	return strings.Join(shown, ", ")
}

// Text shows a message that may quote users' text. It keeps line breaks, and
// escapes everything else that a terminal would not simply print.
func Text(text string) string {
	return escape(text, func(r rune) bool { return r == '\n' || strconv.IsPrint(r) })
}

// Command shows a command on one line, so that pasting it into a shell gives
// exactly these words. Unprintable bytes use the $'…' form of bash and zsh.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if printable(word) {
			quoted[i] = shellescape.Quote(word)
		} else {
			quoted[i] = "$'" + escape(word, func(r rune) bool { return strconv.IsPrint(r) && !strings.ContainsRune(`'\!`, r) }) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Count shows a number with its noun: "1 queue", "1,000 queues".
func Count[Number ~int | ~uint64](number Number, noun string) string {
	return humanize.Comma(int64(number)) + " " + english.PluralWord(int(number), noun, "")
}

func printable(text string) bool { return escape(text, strconv.IsPrint) == text }

// escape writes invalid bytes, and those of each character that is not plain, as \xNN.
func escape(text string, plain func(rune) bool) string {
	var escaped []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if plain(r) && (r != utf8.RuneError || size > 1) {
			escaped = append(escaped, text[:size]...)
		} else {
			for i := range size {
				escaped = fmt.Appendf(escaped, `\x%02x`, text[i])
			}
		}
		text = text[size:]
	}
	return string(escaped)
}
