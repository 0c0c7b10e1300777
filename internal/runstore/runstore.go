// Package runstore keeps what is too bulky for a workflow's history: surveys,
// plans, results and progress. It is a cache. Any blob may be gone at any time,
// and a run must then make it again.
package runstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// MaxBlobBytes bounds one blob. It is half of what Redis takes by default.
const MaxBlobBytes = 256 << 20

// DefaultRetention is long enough for a plan to wait a weekend for its approval.
const DefaultRetention = 7 * 24 * time.Hour

var (
	// ErrNotFound means that a blob was never put, has expired or was lost.
	ErrNotFound = errors.New("not in the run store")
	// ErrTooLarge means that a blob is over MaxBlobBytes. A retry cannot help.
	ErrTooLarge = fmt.Errorf("the run store takes at most %d MiB in one piece", MaxBlobBytes>>20)
)

// Store holds blobs by run and key, which may both be any text. It is safe for
// concurrent use, by several processes too.
type Store interface {
	// Put replaces the blob in one step, and starts its retention afresh.
	Put(ctx context.Context, run, key string, blob []byte) error
	// Get returns the whole blob as it was last put, or ErrNotFound.
	Get(ctx context.Context, run, key string) ([]byte, error)
	Close() error
}

// Open opens the store at a redis:// or rediss:// URL, or in a folder, and
// checks that it can be used. Each blob expires when retention has passed.
// The adjustments apply to a Redis.
func Open(ctx context.Context, location string, retention time.Duration, adjustments ...func(*redis.Options) error) (Store, error) {
	scheme, _, isURL := strings.Cut(location, "://")
	switch {
	case location == "":
		return nil, errors.New("the run store is not set: give a redis:// or rediss:// URL, or a folder")
	case !isURL:
		return openFolder(location, retention)
	case scheme == "redis" || scheme == "rediss":
		return openRedis(ctx, location, retention, adjustments)
	default:
		return nil, fmt.Errorf("the run store cannot be a %q URL: give a redis:// or rediss:// URL, or a folder", scheme)
	}
}

// blobName is different for every pair of run and key.
func blobName(run, key string) string {
	return fmt.Sprintf("%d:%s:%s", len(run), run, key)
}

func checkSize(key string, blob []byte) error {
	if len(blob) > MaxBlobBytes {
		return fmt.Errorf("%q is %d bytes: %w", key, len(blob), ErrTooLarge)
	}
	return nil
}

func notFound(run, key string) error {
	return fmt.Errorf("%q of run %q is %w", key, run, ErrNotFound)
}
