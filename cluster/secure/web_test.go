package secure_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/secure"
)

func TestWeb_FailedProbe_ShowsCauseOnlyWithCredentials(t *testing.T) {
	passwords, err := secure.NewPasswords("right")
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		http.Error(response, "opening /var/lib/requorum", http.StatusServiceUnavailable)
	}))
	secure.Web{Passwords: passwords}.Protect(server.Config)
	server.Start()
	defer server.Close()
	for _, password := range []string{"right", "wrong"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/readyz", nil)
		require.NoError(t, err)
		request.SetBasicAuth("", password)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		require.Equal(t, password == "right", strings.Contains(string(body), "/var/lib"), string(body))
	}
}
