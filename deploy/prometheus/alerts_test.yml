# Run with: promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: a healthy cluster
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '1x90'}
      - {series: 'requorum_cluster_health{instance="a", health="unknown"}', values: '0x90'}
      - {series: 'requorum_cluster_health_age_seconds{instance="a"}', values: '1x90'}
      - {series: 'requorum_queues{instance="a", health="unavailable"}', values: '0x90'}
      - {series: 'requorum_spare_nodes{instance="a"}', values: '1x90'}
      - {series: 'requorum_unresolved_recoveries{instance="a"}', values: '0x90'}
      - {series: 'requorum_worker_ready{instance="w"}', values: '1x90'}
      - {series: 'requorum_commands_total{instance="a"}', values: '0+1000x90'}
      - {series: 'requorum_command_errors_total{instance="a", kind="refused"}', values: '0+1x90'}
      - {series: 'requorum_runs_total{instance="w", outcome="succeeded", workflow_type="Reconcile"}', values: '0+1x90'}
      - {series: 'requorum_runs_total{instance="w", outcome="failed", workflow_type="Reconcile"}', values: '1x90'}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 80m, exp_samples: []}
  - name: a recovery is unresolved for an hour
    interval: 1m
    input_series:
      - {series: 'requorum_unresolved_recoveries{instance="a", run_id="ada''s run"}', values: '1x60 stale'}
      - {series: 'requorum_unresolved_recoveries{instance="b", run_id="ada''s run"}', values: '1x60 stale'}
      - {series: 'requorum_unresolved_recoveries{instance="a"}', values: '_x61 0x30'}
    alert_rule_test:
      - alertname: RequorumRecoveryUnresolved
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: warning, run_id: "ada's run"}
            exp_annotations:
              summary: Recovery ada's run may have lost acknowledged messages.
              description: Its report lists what may be missing. Salvage that from a dead node's disk or send it again, then resolve the recovery.
              run: requorum runs report 'ada'\''s run'
              salvage: requorum export --store DIR --after-recovery -o salvage.jsonl && requorum import salvage.jsonl --prefix salvaged.
              resolve: requorum recover resolve 'ada'\''s run' --reason TEXT
      - {alertname: RequorumRecoveryUnresolved, eval_time: 62m, exp_alerts: []}
  - name: retention is suspended, and a fenced node never hears of the confirmation
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '1x90'}
      - {series: 'requorum_suspended_policies{instance="a"}', values: '2x30 0x60'}
      - {series: 'requorum_serving{instance="b"}', values: '0x90'}
      - {series: 'requorum_suspended_policies{instance="b"}', values: '2x90'}
    alert_rule_test:
      - alertname: RequorumRetentionSuspended
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Policies that drop nothing since the catalog was forced, so their queues grow: 2."
              description: Correct those that are out of date, then run requorum policy confirm.
              run: requorum policy list
      - {alertname: RequorumRetentionSuspended, eval_time: 40m, exp_alerts: []}
  - name: no node serves
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '0x90'}
      - {series: 'requorum_serving{instance="b"}', values: '0x90'}
    alert_rule_test:
      - alertname: RequorumClusterStopped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node serves clients, so every queue is stopped.
              description: Start dead nodes again if you can, which loses nothing. Otherwise status prints the recovery to run.
              run: requorum status
      - alertname: RequorumNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No worker is ready, so nothing is repaired and no recovery can run.
              description: Queues are served without one. A running worker's /readyz says what it lacks.
              run: requorum worker
  - name: one node is cut off, and sees no quorum
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '0x90'}
      - {series: 'requorum_queues{instance="a", health="unavailable"}', values: '9x90'}
      - {series: 'requorum_spare_nodes{instance="a"}', values: '-1x90'}
      - {series: 'requorum_serving{instance="b"}', values: '1x90'}
      - {series: 'requorum_queues{instance="b", health="unavailable"}', values: '0x90'}
      - {series: 'requorum_peers{instance="b", state="down"}', values: '1x90'}
      - {series: 'requorum_spare_nodes{instance="b"}', values: '1x90'}
    alert_rule_test:
      - {alertname: RequorumClusterStopped, eval_time: 20m, exp_alerts: []}
      - {alertname: RequorumQueuesUnavailable, eval_time: 20m, exp_alerts: []}
      - {alertname: RequorumNoNodeToSpare, eval_time: 20m, exp_alerts: []}
      - alertname: RequorumNodeNotServing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a runs, but serves no clients.
              description: Its /readyz says why.
              run: requorum status
      - alertname: RequorumPeersDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes that a serving node does not hear from: 1."
              description: They are down, or the network between them is.
              run: requorum status
  - name: queues have lost their quorum
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '1x90'}
      - {series: 'requorum_queues{instance="a", health="unavailable"}', values: '400x90'}
      - {series: 'requorum_queues{instance="a", health="degraded"}', values: '500x90'}
      - {series: 'requorum_spare_nodes{instance="a"}', values: '-1x90'}
      - {series: 'up{instance="b", job="requorum-node"}', values: '0x90'}
      - {series: 'requorum_commands_total{instance="a"}', values: '0+100x90'}
      - {series: 'requorum_command_errors_total{instance="a", kind="not_applied"}', values: '0+40x90'}
    alert_rule_test:
      - alertname: RequorumQueuesUnavailable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Queues that take no commands: 400."
              description: Start dead nodes again if you can, which loses nothing. Otherwise status prints the recovery to run.
              run: requorum status
      - {alertname: RequorumQueuesDegraded, eval_time: 10m, exp_alerts: []}
      - alertname: RequorumQueuesDegraded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Queues that work, but are not at full strength: 500."
              description: Reconciliation has had time to mend them. This says what it waits for.
              run: requorum reconcile status
      - alertname: RequorumNoNodeToSpare
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One more failure can stop queues.
              description: Stop no node until this is over. Bring back or replace the nodes that are down, or add nodes.
              run: requorum status
      - alertname: RequorumNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, job: requorum-node}
            exp_annotations:
              summary: Prometheus cannot reach the node at b.
              description: Start it again or, if it is gone for good, replace it.
              run: requorum status
      - alertname: RequorumCommandsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Over 1% of the commands sent to a fail.
              description: The error that clients get names the cause.
              run: requorum queues list --unhealthy
  - name: health is unknown, then nothing is heard
    interval: 1m
    input_series:
      - {series: 'requorum_cluster_health{instance="a", health="unknown"}', values: '1x5 stale'}
    alert_rule_test:
      - alertname: RequorumHealthUnknown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health: unknown}
            exp_annotations:
              summary: a cannot tell whether the cluster is healthy.
              description: Its status page says why. Check that it reaches the admin address of every node, its own too.
              run: requorum status
      - {alertname: RequorumNoMetrics, eval_time: 3m, exp_alerts: []}
      - alertname: RequorumNoMetrics
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node reports the cluster's health, so no other alert about it can fire.
              description: The nodes are down or still starting, or Prometheus cannot reach their --http address.
              run: requorum status
  - name: a fenced node runs
    interval: 1m
    input_series:
      - {series: 'requorum_serving{instance="a"}', values: '0x90'}
      - {series: 'requorum_fenced{instance="a"}', values: '1x90'}
      - {series: 'requorum_node_info{instance="a", name="n4"}', values: '1x90'}
    alert_rule_test:
      - alertname: RequorumNodeFenced
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: n4}
            exp_annotations:
              summary: n4 was named dead in a recovery, and is running again.
              description: It serves nothing and keeps its data. It can be readmitted.
              run: requorum recover unfence n4
      - {alertname: RequorumNodeNotServing, eval_time: 5m, exp_alerts: []}
  - name: a store fails
    interval: 1m
    input_series:
      - {series: 'requorum_store_failed{instance="a", store="/s"}', values: '1x90'}
      - {series: 'requorum_store_responsive{instance="a", store="/s"}', values: '0x90'}
    alert_rule_test:
      - alertname: RequorumStoreFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, store: /s}
            exp_annotations:
              summary: Store /s of a is out of service.
              description: Replace or empty the disk, then restart the node. Its replicas are refilled from the other nodes.
              run: requorum status
      - {alertname: RequorumStoreStalled, eval_time: 5m, exp_alerts: []}
  - name: a machine is in a bad way
    interval: 1m
    input_series:
      - {series: 'requorum_store_responsive{instance="a", store="/s"}', values: '0x90'}
      - {series: 'requorum_store_full{instance="a", store="/s"}', values: '1x90'}
      - {series: 'requorum_store_free_bytes{instance="a", store="/s"}', values: '10x90'}
      - {series: 'requorum_store_size_bytes{instance="a", store="/s"}', values: '100x90'}
      - {series: 'requorum_store_fsync_seconds_bucket{instance="a", store="/s", le="0.1"}', values: '0+10x90'}
      - {series: 'requorum_store_fsync_seconds_bucket{instance="a", store="/s", le="1"}', values: '0+20x90'}
      - {series: 'requorum_store_fsync_seconds_bucket{instance="a", store="/s", le="+Inf"}', values: '0+20x90'}
      - {series: 'requorum_replicas_damaged{instance="a", store="/s"}', values: '2x90'}
      - {series: 'requorum_quarantined_copies{instance="a", store="/s"}', values: '3x90'}
      - {series: 'requorum_process_open_fds{instance="a"}', values: '900x90'}
      - {series: 'requorum_process_max_fds{instance="a"}', values: '1024x90'}
    alert_rule_test:
      - alertname: RequorumStoreStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, store: /s}
            exp_annotations:
              summary: Store /s of a does not answer.
              description: Its disk has stalled or is overloaded. Read the kernel's log on that machine.
              run: requorum status
      - alertname: RequorumStoreFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, store: /s}
            exp_annotations:
              summary: The disk of /s on a is full, so its queues refuse publishes.
              description: Add space, or trim or delete the longest queues. Publishing resumes by itself.
              run: requorum queues list
      - alertname: RequorumStoreFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: /s}
            exp_annotations:
              summary: The disk of /s on a has under 15% free.
              description: Add space, or trim or delete the longest queues, before publishes are refused.
              run: requorum queues list
      - alertname: RequorumFsyncSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: /s}
            exp_annotations:
              summary: Fsyncs of /s on a are slow.
              description: A write waits for its slowest in-sync replica. If the disk is failing, move the node's replicas.
              run: requorum replace NODE --dry-run
      - alertname: RequorumReplicasDamaged
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: /s}
            exp_annotations:
              summary: "Damaged replicas in /s on a that have not been refilled: 2."
              description: Refilling takes a worker, and a quorum of the queue.
              run: requorum reconcile run
      - alertname: RequorumCopiesInQuarantine
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "Copies in quarantine: 3."
              description: They may hold entries that exist nowhere else. Export what you need, then purge them.
              run: requorum quarantine list
      - alertname: RequorumFileDescriptorsLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a uses over 80% of its file descriptors.
              description: Look for clients that leak connections, or raise the limit. Before restarting a node, check that it may stop.
              run: requorum check stop NODE
  - name: a worker's first run fails, and much later another
    interval: 1m
    input_series:
      - {series: 'requorum_runs_total{instance="w", outcome="failed", workflow_type="Recover"}', values: '_x19 1x39 2x30'}
      - {series: 'requorum_worker_dependency_up{instance="w", dependency="run_store"}', values: '0x90'}
    alert_rule_test:
      - alertname: RequorumRunFailed
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, workflow_type: Recover}
            exp_annotations:
              summary: A Recover run did not do everything.
              description: Its report gives the cause and the next step for each queue.
              run: requorum runs list
      - {alertname: RequorumRunFailed, eval_time: 50m, exp_alerts: []}
      - alertname: RequorumRunFailed
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, workflow_type: Recover}
            exp_annotations:
              summary: A Recover run did not do everything.
              description: Its report gives the cause and the next step for each queue.
              run: requorum runs list
      - alertname: RequorumWorkerCannotReach
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w, dependency: run_store}
            exp_annotations:
              summary: The worker at w cannot use its run_store.
              description: Its /readyz gives the error. Once that is mended, see that runs go on.
              run: requorum runs list
  - name: a certificate comes within 14 days of its end
    interval: 1m
    input_series:
      - {series: 'requorum_certificate_expiry_timestamp_seconds{instance="a"}', values: '1210200x90'}
    alert_rule_test:
      - {alertname: RequorumCertificateExpiring, eval_time: 9m, exp_alerts: []}
      - alertname: RequorumCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of a has under 14 days left.
              description: Renew it and copy it over the old one. It is loaded without a restart.
              run: requorum certs renew DIR

  - interval: 1m
    input_series:
      - {series: 'requorum_replicas_differing{instance="a",store="/s"}', values: 1x20}
      - {series: 'requorum_replicas_differing{instance="b",store="/s"}', values: 0x20}
    alert_rule_test:
      - alertname: RequorumReplicasDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: /s}
            exp_annotations:
              summary: "Queues whose replicas differ, in /s on a: 1."
              description: No quorum says which copy is right. The node's log names the queues.
              run: requorum status

  - interval: 1m
    input_series:
      - {series: 'requorum_store_scrub_overdue{instance="a",store="/s"}', values: 1x20}
      - {series: 'requorum_store_scrub_overdue{instance="b",store="/s"}', values: 0x20}
    alert_rule_test:
      - alertname: RequorumScrubOverdue
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, store: /s}
            exp_annotations:
              summary: "Store /s on a is overdue for its full check."
              description: Restore any queue that has no quorum, or raise the node's --scrub-rate.
              run: requorum status

  - interval: 1m
    input_series:
      - {series: 'requorum_clock_skew_seconds{instance="a"}', values: 7x20}
      - {series: 'requorum_clock_skew_seconds{instance="b"}', values: 0x20}
    alert_rule_test:
      - alertname: RequorumClockSkew
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The clock of a is 7 s behind that of a peer."
              description: Entry IDs, idle times and retention by age follow the leader's clock. Synchronize the clocks.
              run: requorum status
