package api

// ClusterHeader is the gRPC metadata key that names the cluster a call is meant for.
const ClusterHeader = "requorum-cluster"
