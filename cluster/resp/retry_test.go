package resp

import (
	"go/ast"
	goparser "go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

// resendRules are the error texts after which a client resends commands by itself, with its default settings.
// They come from the source files named, and include those of each library's cluster and sentinel clients.
var resendRules = map[string]*regexp.Regexp{
	// error.go: shouldRetry. It resends a whole pipeline whose first reply matches.
	"go-redis 9.24.0": regexp.MustCompile(
		`^(LOADING|READONLY|CLUSTERDOWN|TRYAGAIN|MASTERDOWN|NOREPLICAS|MOVED|ASK) |^ERR max number of clients|-READONLY You can't write against a read only replica`),
	// _parsers/base.py: EXCEPTION_CLASSES. It resends a whole pipeline after any reply that becomes a ConnectionError.
	"redis-py 8.2.0": regexp.MustCompile(
		`^(LOADING|NOAUTH|WRONGPASS|MOVED|ASK|TRYAGAIN|CLUSTERDOWN|MASTERDOWN) |^ERR (max number of clients reached|invalid password|AUTH <password> called|Client sent AUTH|problem with LDAP)`),
	// cluster/index.js and Pipeline.js. The standalone client resends only after a lost connection.
	"ioredis 6.2.0": regexp.MustCompile(`^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN) `),
	// cluster/index.js and sentinel/index.js. The standalone client never resends.
	"node-redis 6.4.0": regexp.MustCompile(`^(MOVED|ASK|READONLY)`),
	// message.go. It matches a prefix, not a word.
	"rueidis 1.0.80": regexp.MustCompile(`^(LOADING|MOVED|ASK|REDIRECT|TRYAGAIN|CLUSTERDOWN)`),
}

// resendableErrors start the errors that match a rule, and say why no write of the same pipeline can have run.
var resendableErrors = map[string]string{
	"TRYAGAIN ":                         "withoutRetry replaces it if a write may follow, and only go-redis resends it, as a first reply",
	"ERR max number of clients reached": "it is sent in place of reading any command",
	"NOAUTH ":                           "a connection that has not authenticated runs no command",
	"WRONGPASS ":                        "it answers only AUTH and HELLO, which clients send before any other command",
	"ERR AUTH <password> called":        "it answers only AUTH",
}

// findErrorTexts returns the string literals that start with an error code, in the packages that write replies.
func findErrorTexts(t *testing.T) (texts []string) {
	startsWithCode := regexp.MustCompile(`^-?[A-Z]{3,} `)
	for _, directory := range []string{".", "wire", "../queue"} {
		paths, err := filepath.Glob(filepath.Join(directory, "*.go"))
		require.NoError(t, err)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := goparser.ParseFile(token.NewFileSet(), path, nil, 0)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				if literal, is := node.(*ast.BasicLit); is && literal.Kind == token.STRING {
					text, err := strconv.Unquote(literal.Value)
					require.NoError(t, err)
					if startsWithCode.MatchString(text) {
						texts = append(texts, strings.TrimPrefix(text, "-"))
					}
				}
			}
		}
	}
	return texts
}

func TestErrors_NoClientResendsUnlessKnownToBeSafe(t *testing.T) {
	isFound := map[string]bool{}
	for _, text := range findErrorTexts(t) {
		isSafe := strings.TrimPrefix(text, "READONLY ") == "You can't" || text == "READONLY you can't" // The operands of writeError's replacement.
		for prefix := range resendableErrors {
			if strings.HasPrefix(text, prefix) {
				isSafe, isFound[prefix] = true, true
			}
		}
		for library, rule := range resendRules {
			require.True(t, isSafe || !rule.MatchString(text), "%s resends commands after %q", library, text)
		}
	}
	require.Len(t, isFound, len(resendableErrors), "an exception is unused, or the scan misses errors")
}

func TestErrors_QuotedInput_DoesNotMakeGoRedisResend(t *testing.T) {
	_, address := listen(t, newBackend(t, api.Kind_KIND_STREAM), Limits{})
	client := redis.NewClient(&redis.Options{Addr: address})
	defer func() { require.NoError(t, client.Close()) }()
	pipe := client.Pipeline()
	pipe.XPending(t.Context(), "-READONLY You can't write against a read only replica", "group")
	pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: "orders", Values: []string{"m", "once"}})
	_, err := pipe.Exec(t.Context())
	require.ErrorContains(t, err, "NOGROUP")
	require.EqualValues(t, 1, client.XLen(t.Context(), "orders").Val())
}

func TestTransaction_SecondQueue_AdvisesWaitingForTheEntryID(t *testing.T) {
	c := streams(t).connect(t)
	c.expect("MULTI", "OK")
	c.expect("XADD dead-letters * m 1", "QUEUED")
	advice := c.do("XACK orders group 1-1")
	require.Contains(t, advice, "send XADD, wait for its entry ID, and only then send XACK")
	require.Contains(t, advice, "do not pipeline them")
}
