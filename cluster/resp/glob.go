package resp

// matches reports whether a name fits a pattern of KEYS, byte by byte. Go's glob
// libraries work on UTF-8, or differ from Redis in what [ ] and { } mean.
func matches(pattern []byte, name string) bool {
	var afterStar []byte
	var starred bool
	var resume string
	for name != "" {
		if len(pattern) > 0 && pattern[0] == '*' {
			pattern = pattern[1:]
			afterStar, starred, resume = pattern, true, name
		} else if rest, fits := matchByte(pattern, name[0]); fits {
			pattern, name = rest, name[1:]
		} else if starred {
			resume = resume[1:]
			pattern, name = afterStar, resume
		} else {
			return false
		}
	}
	for len(pattern) > 0 && pattern[0] == '*' {
		pattern = pattern[1:]
	}
	return len(pattern) == 0
}

// matchByte compares b with the pattern's first element, and returns what follows that.
func matchByte(pattern []byte, b byte) (rest []byte, fits bool) {
	switch {
	case len(pattern) == 0:
		return nil, false
	case pattern[0] == '[':
		return matchSet(pattern[1:], b)
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == b
	}
	return pattern[1:], pattern[0] == '?' || pattern[0] == b
}

func matchSet(set []byte, b byte) (rest []byte, fits bool) {
	negated := len(set) > 0 && set[0] == '^'
	if negated {
		set = set[1:]
	}
	for len(set) > 0 && set[0] != ']' {
		low, high, size := set[0], set[0], 1
		if set[0] == '\\' && len(set) > 1 {
			low, high, size = set[1], set[1], 2
		} else if len(set) > 2 && set[1] == '-' {
			low, high, size = min(set[0], set[2]), max(set[0], set[2]), 3
		}
		fits, set = fits || low <= b && b <= high, set[size:]
	}
	return set[min(1, len(set)):], fits != negated
}
