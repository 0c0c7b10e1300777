# /etc/requorum/worker.yaml. TEMPORAL_NAMESPACE, and Temporal's TLS or API key, go in /etc/requorum/worker.env.
certs: /etc/requorum/worker
cluster: [n1.internal:7401, n2.internal:7401, n3.internal:7401, n4.internal:7401, n5.internal:7401]
temporal: temporal.internal:7233
run_store: rediss://redis.internal:6379
run_store_certs: /etc/requorum/worker/run-store-ca.crt
run_store_password_file: /etc/requorum/worker/run-store-password
worker:
  http: 0.0.0.0:8400
