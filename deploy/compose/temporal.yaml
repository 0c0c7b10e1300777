# One Temporal server with all its services. Only the frontend listens beyond the container: its API, which wants a
# client certificate, and its membership port, which only the networks control and database reach.
log: {stdout: true, level: warn}

persistence:
  numHistoryShards: 4 # This cannot be changed after the first start.
  defaultStore: default
  visibilityStore: visibility
  datastores:
    default:
      sql: &sql
        pluginName: postgres12
        databaseName: temporal
        connectAddr: postgres:5432
        connectProtocol: tcp
        user: temporal
        passwordCommand: {command: cat, args: [/secrets/postgres-password]}
        maxConns: 10
        maxIdleConns: 10
    visibility:
      sql:
        <<: *sql
        databaseName: temporal_visibility

global:
  membership: {maxJoinDuration: 30s, broadcastAddress: 127.0.0.1}
  tls:
    refreshInterval: 1m
    frontend:
      server:
        certFile: /secrets/services/tls.crt
        keyFile: /secrets/services/tls.key
        requireClientAuth: true
        clientCaFiles: [/secrets/services/ca.crt]
    systemWorker:
      certFile: /secrets/services/tls.crt
      keyFile: /secrets/services/tls.key
      client:
        serverName: 127.0.0.1
        rootCaFiles: [/secrets/services/ca.crt]

services:
  frontend:
    rpc: {bindOnIP: 0.0.0.0, grpcPort: 7233, membershipPort: 6933}
  history:
    rpc: {bindOnIP: 127.0.0.1, grpcPort: 7234, membershipPort: 6934}
  matching:
    rpc: {bindOnIP: 127.0.0.1, grpcPort: 7235, membershipPort: 6935}
  worker:
    rpc: {bindOnIP: 127.0.0.1, grpcPort: 7239, membershipPort: 6939}

publicClient:
  hostPort: 127.0.0.1:7233

clusterMetadata:
  failoverVersionIncrement: 10
  masterClusterName: active
  currentClusterName: active
  clusterInformation:
    active:
      enabled: true
      initialFailoverVersion: 1
      rpcAddress: 127.0.0.1:7233
