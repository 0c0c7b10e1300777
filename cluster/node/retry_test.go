package node_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

func TestGoRedis_PipelineStartsWithQueueUnderImport_IsNotResent(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	begin := &queue.Command{Op: queue.OpBeginImport, Import: queue.Import{Origin: 1, Attempt: 1}}
	_, err := n.admin.ImportQueue(t.Context(), &api.ImportRequest{Name: "importing", Command: begin.Append(nil)})
	require.NoError(t, err)
	client := redis.NewClient(&redis.Options{Addr: n.resp})
	defer func() { require.NoError(t, client.Close()) }()
	pipe := client.Pipeline()
	pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: "importing", Values: []string{"m", "rejected"}})
	pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: "orders", Values: []string{"m", "once"}})
	_, err = pipe.Exec(t.Context())
	require.ErrorContains(t, err, "IMPORTING")
	require.Equal(t, []string{"once"}, n.read("orders"))
}
