package worker

import (
	"context"

	"go.temporal.io/sdk/interceptor"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
)

// clusterHeader is the ID of the cluster that an activity's run planned on. It is empty before the first plan.
const clusterHeader = "requorum-cluster"

// bindActivity restricts an activity's admin calls to the cluster in its clusterHeader. Workers of two
// clusters may poll one task queue by mistake, and either can be handed any activity of a run.
func bindActivity(ctx context.Context) (context.Context, error) {
	planned := string(interceptor.Header(ctx)[clusterHeader].GetData())
	if planned == "" {
		return client.BindCluster(ctx, 0), nil
	}
	cluster, err := api.ParseID[api.ClusterID](planned)
	if err != nil {
		return nil, activities.Refusef("the activity's %s header: %s", clusterHeader, err)
	}
	return client.BindCluster(ctx, cluster), nil
}
