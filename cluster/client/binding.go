package client

import (
	"context"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/requorum/requorum/cluster/api"
)

type bindingKey struct{}

// BindCluster restricts every call under the returned context to one cluster, even if the
// seed addresses come to lead to another. If cluster is 0, that is the first one that a call reaches.
func BindCluster(ctx context.Context, cluster api.ClusterID) context.Context {
	binding := &atomic.Uint64{}
	binding.Store(uint64(cluster))
	return context.WithValue(ctx, bindingKey{}, binding)
}

// resolveBinding returns the cluster that ctx is bound to. A context without one gets the cluster found.
func resolveBinding(ctx context.Context, found api.ClusterID) api.ClusterID {
	binding, isBound := ctx.Value(bindingKey{}).(*atomic.Uint64)
	if !isBound {
		return found
	}
	binding.CompareAndSwap(0, uint64(found))
	return api.ClusterID(binding.Load())
}

// checkBinding returns ErrWrongCluster if ctx is bound to a cluster other than the one found at the seed addresses.
func checkBinding(ctx context.Context, found api.ClusterID) error {
	expected := resolveBinding(ctx, found)
	if expected == found {
		return nil
	}
	return fmt.Errorf("%w: this operation is for cluster %s, but the addresses in --cluster lead to cluster %s; "+
		"check --cluster, on every worker of the Temporal namespace too", ErrWrongCluster, expected, found)
}

// addressCall adds the metadata by which any other node, and any node of another cluster, rejects the call.
func (c *Client) addressCall(ctx context.Context, node api.NodeID) context.Context {
	c.mu.Lock()
	probed := c.cluster
	c.mu.Unlock()
	return metadata.AppendToOutgoingContext(ctx, api.NodeHeader, node.String(), api.ClusterHeader, resolveBinding(ctx, probed).String())
}
