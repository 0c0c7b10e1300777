global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [/etc/prometheus/alerts.yml]

scrape_configs:
  - job_name: requorum-node
    scheme: https
    tls_config: &read-only
      ca_file: /secrets/cluster/ca.crt
      cert_file: /secrets/cluster/tls.crt
      key_file: /secrets/cluster/tls.key
    static_configs:
      - targets: ["n1:8401", "n2:8401", "n3:8401", "n4:8401", "n5:8401"]
  - job_name: requorum-worker
    scheme: https
    tls_config: *read-only
    static_configs:
      - targets: ["worker-1:8400", "worker-2:8400"]
