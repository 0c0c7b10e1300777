package runstore

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/internal/redisaccess"
)

// redisPrefix carries the version of the layout.
const redisPrefix = "requorum:runs:v1:"

const redisOpenTimeout = 3 * time.Second

type redisStore struct {
	client    *redis.Client
	retention time.Duration
}

func openRedis(ctx context.Context, location string, retention time.Duration, adjustments []func(*redis.Options) error) (Store, error) {
	options, err := redisaccess.Parse(location)
	for _, adjust := range adjustments {
		if err == nil {
			err = adjust(options)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the run store: %w", err)
	}
	options.ContextTimeoutEnabled = true
	options.DialerRetries = 1 // Commands are retried, and each retry dials.
	store := &redisStore{client: redis.NewClient(options), retention: retention}

	ctx, cancel := context.WithTimeout(ctx, redisOpenTimeout)
	defer cancel()
	if err := store.client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(store.explain(err), store.Close())
	}
	// A statement would copy the blob into the span.
	if err := redisotel.InstrumentTracing(store.client, redisotel.WithDBStatement(false)); err != nil {
		return nil, errors.Join(fmt.Errorf("trace the run store: %w", err), store.Close())
	}
	return store, nil
}

func (s *redisStore) Put(ctx context.Context, run, key string, blob []byte) error {
	if err := checkSize(key, blob); err != nil {
		return err
	}
	return s.explain(s.client.Set(ctx, redisPrefix+blobName(run, key), blob, s.retention).Err())
}

func (s *redisStore) Get(ctx context.Context, run, key string) ([]byte, error) {
	blob, err := s.client.Get(ctx, redisPrefix+blobName(run, key)).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, notFound(run, key)
	}
	return blob, s.explain(err)
}

func (s *redisStore) Close() error { return s.client.Close() }

func (s *redisStore) explain(err error) error {
	if err == nil {
		return nil
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		err = fmt.Errorf("%w (name its CA with --run-store-certs)", err)
	}
	return fmt.Errorf("cannot use the run store, Redis at %s: %w; check that Redis, or give the worker another one or a folder with --run-store",
		s.client.Options().Addr, err)
}
