package redisaccess

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNoErrorOrAddressRepeatsAPassword(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`(6543|ZZ|[/?#@:%=& \[\]]){1,5}`).Draw(t, "password")
		options, err := Parse("rediss://user:" + password + "@host:1/0")
		shown := fmt.Sprint(err)
		if err == nil {
			shown = options.Addr
		}
		require.NotRegexp(t, "6543|ZZ", shown)

		options, err = Parse("rediss://" + url.UserPassword("user", password).String() + "@host:1/0")
		require.NoError(t, err)
		require.Equal(t, password, options.Password)
	})
}
