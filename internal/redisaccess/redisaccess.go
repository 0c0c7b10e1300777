// Package redisaccess turns a URL, certificates and a password file into the settings of a Redis client.
// None of its errors repeats the URL, which may hold a password.
package redisaccess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/cluster/secure"
)

// dialTimeout is the client's own default.
const dialTimeout = 5 * time.Second

// Parse takes a redis://, rediss:// or unix:// URL.
func Parse(location string) (*redis.Options, error) {
	parsed, err := url.Parse(location)
	// An unescaped / ? or # in a password ends the host early, and the rest would be quoted as a path or an option.
	if err != nil || parsed.Opaque != "" || parsed.Scheme != "unix" && strings.Contains(parsed.EscapedPath()+parsed.RawQuery+parsed.Fragment, "@") {
		return nil, errors.New("the URL is malformed: write redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS, with the password percent-encoded")
	}
	options, err := redis.ParseURL(location)
	if err != nil {
		return nil, fmt.Errorf("%w; give a URL such as redis://HOST:6379 or rediss://HOST:6380/0", err)
	}
	return options, nil
}

// Files hold what a URL cannot, or should not. Either may be empty.
type Files struct {
	// Certs is as for secure.LoadTrust. Without it, the system's CAs are trusted.
	Certs    string
	Password string
}

// Apply has each new connection use the files as they are then, until ctx ends.
func (f Files) Apply(ctx context.Context, options *redis.Options, log *slog.Logger) error {
	if f.Certs != "" {
		if options.TLSConfig == nil {
			return errors.New("certificates were given, but the URL does not start with rediss://")
		}
		trust, err := secure.LoadTrust(ctx, f.Certs, log)
		if err != nil {
			return err
		}
		options.Dialer = func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, cmp.Or(options.DialTimeout, dialTimeout))
			defer cancel()
			return trust.Dial(ctx, address)
		}
	}
	if f.Password != "" {
		passwords, err := secure.LoadPasswords(ctx, f.Password, log)
		if err != nil {
			return fmt.Errorf("the password file %s: %w", f.Password, err)
		}
		options.CredentialsProvider = func() (user, password string) { return options.Username, passwords.First() }
	}
	return nil
}
