# Alert rules for Requorum. docs/monitoring.md explains the metrics.
# They expect the jobs to be called requorum-node and requorum-worker. If one
# Prometheus watches several clusters, give each target a label called cluster.
groups:
  - name: requorum-cluster
    rules:
      - alert: RequorumClusterStopped
        expr: max by (cluster) (requorum_serving) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node serves clients, so every queue is stopped.
          description: Start dead nodes again if you can, which loses nothing. Otherwise status prints the recovery to run.
          run: requorum status
      # Only nodes that serve are asked: one that is cut off sees every queue as unavailable.
      - alert: RequorumQueuesUnavailable
        expr: max by (cluster) (requorum_queues{health="unavailable"} and on (cluster, instance) requorum_serving == 1) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Queues that take no commands: {{ $value }}."
          description: Start dead nodes again if you can, which loses nothing. Otherwise status prints the recovery to run.
          run: requorum status
      # Every node counts, so that the alert lasts through a loss of quorum. A run's ID is any text, so it is quoted for the shell.
      - alert: RequorumRecoveryUnresolved
        expr: max by (cluster, run_id) (requorum_unresolved_recoveries) > 0
        labels: {severity: warning}
        annotations:
          summary: "Recovery {{ $labels.run_id }} may have lost acknowledged messages."
          description: Its report lists what may be missing. Salvage that from a dead node's disk or send it again, then resolve the recovery.
          run: requorum runs report '{{ reReplaceAll "'" `'\''` $labels.run_id }}'
          salvage: requorum export --store DIR --after-recovery -o salvage.jsonl && requorum import salvage.jsonl --prefix salvaged.
          resolve: requorum recover resolve '{{ reReplaceAll "'" `'\''` $labels.run_id }}' --reason TEXT
      - alert: RequorumRetentionSuspended
        expr: max by (cluster) (requorum_suspended_policies and on (cluster, instance) requorum_serving == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Policies that drop nothing since the catalog was forced, so their queues grow: {{ $value }}."
          description: Correct those that are out of date, then run requorum policy confirm.
          run: requorum policy list
      - alert: RequorumNoMetrics
        expr: absent(requorum_cluster_health)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node reports the cluster's health, so no other alert about it can fire.
          description: The nodes are down or still starting, or Prometheus cannot reach their --http address.
          run: requorum status
      - alert: RequorumHealthUnknown
        expr: requorum_cluster_health{health="unknown"} == 1 or requorum_cluster_health_age_seconds > 180
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot tell whether the cluster is healthy."
          description: Its status page says why. Check that it reaches the admin address of every node, its own too.
          run: requorum status
      - alert: RequorumQueuesDegraded
        expr: max by (cluster) (requorum_queues{health="degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queues that work, but are not at full strength: {{ $value }}."
          description: Reconciliation has had time to mend them. This says what it waits for.
          run: requorum reconcile status
      - alert: RequorumNoNodeToSpare
        expr: min by (cluster) (requorum_spare_nodes and on (cluster, instance) requorum_serving == 1) < 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One more failure can stop queues.
          description: Stop no node until this is over. Bring back or replace the nodes that are down, or add nodes.
          run: requorum status
      - alert: RequorumCommandsFailing
        expr: sum by (cluster, instance) (rate(requorum_command_errors_total[5m])) > 0.01 * sum by (cluster, instance) (rate(requorum_commands_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commands sent to {{ $labels.instance }} fail."
          description: The error that clients get names the cause.
          run: requorum queues list --unhealthy

  - name: requorum-nodes
    rules:
      - alert: RequorumNodeDown
        expr: up{job="requorum-node"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot reach the node at {{ $labels.instance }}."
          description: Start it again or, if it is gone for good, replace it.
          run: requorum status
      - alert: RequorumNodeNotServing
        expr: requorum_serving == 0 unless on (cluster, instance) requorum_fenced == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but serves no clients."
          description: Its /readyz says why.
          run: requorum status
      - alert: RequorumNodeFenced
        expr: requorum_fenced * on (cluster, instance) group_left (name) requorum_node_info == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} was named dead in a recovery, and is running again."
          description: It serves nothing and keeps its data. It can be readmitted.
          run: "requorum recover unfence {{ $labels.name }}"
      - alert: RequorumPeersDown
        expr: max by (cluster) (requorum_peers{state="down"} and on (cluster, instance) requorum_serving == 1) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that a serving node does not hear from: {{ $value }}."
          description: They are down, or the network between them is.
          run: requorum status
      - alert: RequorumCertificateExpiring
        expr: requorum_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under 14 days left."
          description: Renew it and copy it over the old one. It is loaded without a restart.
          run: requorum certs renew DIR
      - alert: RequorumFileDescriptorsLow
        expr: requorum_process_open_fds > 0.8 * requorum_process_max_fds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors."
          description: Look for clients that leak connections, or raise the limit. Before restarting a node, check that it may stop.
          run: requorum check stop NODE

  - name: requorum-stores
    rules:
      - alert: RequorumStoreFailed
        expr: requorum_store_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.instance }} is out of service."
          description: Replace or empty the disk, then restart the node. Its replicas are refilled from the other nodes.
          run: requorum status
      - alert: RequorumStoreStalled
        expr: requorum_store_responsive == 0 unless requorum_store_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.instance }} does not answer."
          description: Its disk has stalled or is overloaded. Read the kernel's log on that machine.
          run: requorum status
      - alert: RequorumStoreFull
        expr: requorum_store_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.store }} on {{ $labels.instance }} is full, so its queues refuse publishes."
          description: Add space, or trim or delete the longest queues. Publishing resumes by itself.
          run: requorum queues list
      - alert: RequorumStoreFilling
        expr: requorum_store_free_bytes < 0.15 * requorum_store_size_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.store }} on {{ $labels.instance }} has under 15% free."
          description: Add space, or trim or delete the longest queues, before publishes are refused.
          run: requorum queues list
      - alert: RequorumFsyncSlow
        expr: histogram_quantile(0.99, rate(requorum_store_fsync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fsyncs of {{ $labels.store }} on {{ $labels.instance }} are slow."
          description: A write waits for its slowest in-sync replica. If the disk is failing, move the node's replicas.
          run: requorum replace NODE --dry-run
      - alert: RequorumReplicasDamaged
        expr: requorum_replicas_damaged > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Damaged replicas in {{ $labels.store }} on {{ $labels.instance }} that have not been refilled: {{ $value }}."
          description: Refilling takes a worker, and a quorum of the queue.
          run: requorum reconcile run
      - alert: RequorumReplicasDiffer
        expr: requorum_replicas_differing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queues whose replicas differ, in {{ $labels.store }} on {{ $labels.instance }}: {{ $value }}."
          description: No quorum says which copy is right. The node's log names the queues.
          run: requorum status
      - alert: RequorumScrubOverdue
        expr: requorum_store_scrub_overdue == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Store {{ $labels.store }} on {{ $labels.instance }} is overdue for its full check."
          description: Restore any queue that has no quorum, or raise the node's --scrub-rate.
          run: requorum status
      - alert: RequorumClockSkew
        expr: requorum_clock_skew_seconds > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s behind that of a peer."
          description: Entry IDs, idle times and retention by age follow the leader's clock. Synchronize the clocks.
          run: requorum status
      - alert: RequorumCopiesInQuarantine
        expr: sum by (cluster) (requorum_quarantined_copies) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Copies in quarantine: {{ $value }}."
          description: They may hold entries that exist nowhere else. Export what you need, then purge them.
          run: requorum quarantine list

  - name: requorum-workers
    rules:
      - alert: RequorumNoWorker
        expr: count by (cluster) (requorum_serving) unless on (cluster) requorum_worker_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No worker is ready, so nothing is repaired and no recovery can run.
          description: Queues are served without one. A running worker's /readyz says what it lacks.
          run: requorum worker
      - alert: RequorumWorkerCannotReach
        expr: requorum_worker_dependency_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} cannot use its {{ $labels.dependency }}."
          description: Its /readyz gives the error. Once that is mended, see that runs go on.
          run: requorum runs list
      # The second half catches the first such run, whose series starts at 1.
      - alert: RequorumRunFailed
        expr: |
          sum by (cluster, workflow_type) (
            increase(requorum_runs_total{outcome=~"failed|partly_done"}[15m]) > 0
            or requorum_runs_total{outcome=~"failed|partly_done"} unless requorum_runs_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.workflow_type }} run did not do everything."
          description: Its report gives the cause and the next step for each queue.
          run: requorum runs list
