package workflows

import "go.temporal.io/sdk/workflow"

type plannedClusterKey struct{}

// bindPlannedCluster binds every activity that is started under the returned context to the cluster
// whose ID is at clusterID. The run sets that when it plans, so it is read as each activity starts.
func bindPlannedCluster(ctx workflow.Context, clusterID *string) workflow.Context {
	return workflow.WithValue(ctx, plannedClusterKey{}, clusterID)
}

// GetPlannedCluster returns the ID of the cluster that the run planned on, or "" before its first plan.
// The worker passes it to each activity, whose admin calls then reach no other cluster.
func GetPlannedCluster(ctx workflow.Context) string {
	if clusterID, isBound := ctx.Value(plannedClusterKey{}).(*string); isBound {
		return *clusterID
	}
	return ""
}
