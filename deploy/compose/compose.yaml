# Five nodes and everything around them, on one machine. See docs/deploy.md.
#
#   docker compose up --detach --build
#   docker compose run --rm requorum status
name: requorum

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}

x-after-setup: &after-setup
  setup: {condition: service_completed_successfully}

x-requorum: &requorum
  <<: *confined
  image: requorum:local
  pull_policy: never
  user: "10001:10001"
  read_only: true
  stop_grace_period: 1m

x-node-environment: &node-environment
  REQUORUM_CERTS: /secrets/cluster
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-temporal-client: &temporal-client
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: requorum
  TEMPORAL_TLS_SERVER_CA_CERT_PATH: /secrets/services/ca.crt
  TEMPORAL_TLS_CLIENT_CERT_PATH: /secrets/services/tls.crt
  TEMPORAL_TLS_CLIENT_KEY_PATH: /secrets/services/tls.key

x-operator-environment: &operator-environment
  <<: [*node-environment, *temporal-client]
  REQUORUM_CLUSTER: n1:7401,n2:7401,n3:7401,n4:7401,n5:7401
  # Links, for a browser on this machine.
  REQUORUM_TEMPORAL_UI: http://127.0.0.1:8233
  REQUORUM_JAEGER_UI: http://127.0.0.1:16686

x-node-config: &node-config ./node.yaml:/etc/requorum/node.yaml:ro

x-node: &node
  <<: *requorum
  environment: *node-environment
  depends_on: *after-setup

# A worker does not depend on the nodes, so starting one never starts a node that was stopped.
x-worker: &worker
  <<: *requorum
  command: [worker, "--http=0.0.0.0:8400"]
  environment:
    <<: *operator-environment
    REQUORUM_RUN_STORE: rediss://redis:6379
    REQUORUM_RUN_STORE_CERTS: /secrets/services
    REQUORUM_RUN_STORE_PASSWORD_FILE: /secrets/redis-password
  volumes: ["worker-secrets:/secrets:ro"]
  networks: [default, control]
  depends_on:
    temporal-namespace: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  # Makes whichever certificates and passwords are missing. It is root in order to hand them to their holders.
  setup:
    <<: *requorum
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    restart: "no"
    entrypoint: [sh, /scripts/setup.sh]
    volumes:
      - ./setup.sh:/scripts/setup.sh:ro
      - authority:/authority
      - n1-secrets:/holders/n1
      - n2-secrets:/holders/n2
      - n3-secrets:/holders/n3
      - n4-secrets:/holders/n4
      - n5-secrets:/holders/n5
      - worker-secrets:/holders/worker
      - operator-secrets:/holders/operator
      - prometheus-secrets:/holders/prometheus
      - redis-secrets:/holders/redis
      - postgres-secrets:/holders/postgres
      - temporal-secrets:/holders/temporal
      - temporal-client-secrets:/holders/temporal-client

  n1:
    <<: *node
    command: [node, --config=/etc/requorum/node.yaml, --name=n1, --zone=a, "--advertise=n1:7401"]
    ports: ["127.0.0.1:6401:6401", "127.0.0.1:8401:8401"]
    volumes: [*node-config, "n1-secrets:/secrets:ro", "n1-data:/var/lib/requorum"]

  n2:
    <<: *node
    command: [node, --config=/etc/requorum/node.yaml, --name=n2, --zone=b, "--advertise=n2:7401"]
    ports: ["127.0.0.1:6402:6401", "127.0.0.1:8402:8401"]
    volumes: [*node-config, "n2-secrets:/secrets:ro", "n2-data:/var/lib/requorum"]

  n3:
    <<: *node
    command: [node, --config=/etc/requorum/node.yaml, --name=n3, --zone=c, "--advertise=n3:7401"]
    ports: ["127.0.0.1:6403:6401", "127.0.0.1:8403:8401"]
    volumes: [*node-config, "n3-secrets:/secrets:ro", "n3-data:/var/lib/requorum"]

  n4:
    <<: *node
    command: [node, --config=/etc/requorum/node.yaml, --name=n4, --zone=a, "--advertise=n4:7401"]
    ports: ["127.0.0.1:6404:6401", "127.0.0.1:8404:8401"]
    volumes: [*node-config, "n4-secrets:/secrets:ro", "n4-data:/var/lib/requorum"]

  n5:
    <<: *node
    command: [node, --config=/etc/requorum/node.yaml, --name=n5, --zone=b, "--advertise=n5:7401"]
    ports: ["127.0.0.1:6405:6401", "127.0.0.1:8405:8401"]
    volumes: [*node-config, "n5-secrets:/secrets:ro", "n5-data:/var/lib/requorum"]

  # Founds the cluster, unless a node already belongs to one.
  init:
    <<: *requorum
    restart: on-failure:10
    entrypoint: [sh, -c, requorum init --finish || requorum init]
    environment: *operator-environment
    volumes: ["operator-secrets:/secrets:ro"]
    depends_on: [n1, n2, n3, n4, n5]

  worker-1: *worker
  worker-2: *worker

  # The command line. It depends on nothing, so it starts nothing. Its working folder is kept, for plans and exports.
  requorum:
    <<: *requorum
    profiles: [command]
    restart: "no"
    environment: *operator-environment
    volumes: ["operator-secrets:/secrets:ro", "operator-files:/var/lib/requorum"]
    tmpfs: [/tmp]
    networks: [default, control]

  # The run store.
  redis:
    <<: *confined
    image: redis:8.8.0-alpine
    user: "999:1000"
    command:
      - redis-server
      - /secrets/password.conf
      - --bind
      - 0.0.0.0
      - --port
      - "0"
      - --tls-port
      - "6379"
      - --tls-ca-cert-file
      - /secrets/services/ca.crt
      - --tls-cert-file
      - /secrets/services/tls.crt
      - --tls-key-file
      - /secrets/services/tls.key
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --appendfsync
      - always
    volumes: ["redis-secrets:/secrets:ro", "redis-data:/data"]
    networks: [control]
    depends_on: *after-setup

  # The image starts as root, reads the password, and then drops to its own user.
  postgres:
    <<: *confined
    image: postgres:16.14-alpine3.24
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=temporal]
      interval: 2s
      retries: 150
    volumes: ["postgres-secrets:/secrets:ro", "postgres-data:/var/lib/postgresql/data"]
    networks: [database]
    depends_on: *after-setup

  temporal-schema:
    <<: *confined
    image: temporalio/admin-tools:1.32.1
    user: "1000:1000"
    restart: "no"
    entrypoint: [sh, /scripts/schema.sh]
    volumes: ["./schema.sh:/scripts/schema.sh:ro", "temporal-secrets:/secrets:ro"]
    networks: [database]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    <<: *confined
    image: temporalio/server:1.32.1
    user: "1000:1000"
    # It has no authorizer: any client certificate from the services' CA may do anything.
    entrypoint: [temporal-server, --config-file=/etc/temporal/temporal.yaml, --allow-no-auth, start]
    volumes: ["./temporal.yaml:/etc/temporal/temporal.yaml:ro", "temporal-secrets:/secrets:ro"]
    networks: [control, database]
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *confined
    image: temporalio/admin-tools:1.32.1
    user: "1000:1000"
    restart: "no"
    entrypoint: [sh, /scripts/namespace.sh]
    environment: *temporal-client
    volumes: ["./namespace.sh:/scripts/namespace.sh:ro", "temporal-client-secrets:/secrets:ro"]
    networks: [control]
    depends_on: [temporal]

  # It asks for no login, and whoever reaches it can approve a recovery.
  temporal-ui:
    <<: *confined
    image: temporalio/ui:2.55.0
    user: "1000:1000"
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: requorum
      TEMPORAL_UI_PORT: "8233"
      TEMPORAL_CORS_ORIGINS: http://127.0.0.1:8233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # The page is served over plain HTTP.
      TEMPORAL_DISABLE_NEWS_FETCH: "true"
      TEMPORAL_TLS_CA: /secrets/services/ca.crt
      TEMPORAL_TLS_CERT: /secrets/services/tls.crt
      TEMPORAL_TLS_KEY: /secrets/services/tls.key
      TEMPORAL_TLS_ENABLE_HOST_VERIFICATION: "true"
    ports: ["127.0.0.1:8233:8233"]
    volumes: ["temporal-client-secrets:/secrets:ro"]
    networks: [control]
    depends_on:
      temporal-namespace: {condition: service_completed_successfully}

  jaeger:
    <<: *confined
    image: jaegertracing/jaeger:2.12.0
    user: "10001:10001"
    command: [--config=/etc/jaeger/jaeger.yaml]
    ports: ["127.0.0.1:16686:16686"]
    volumes: ["./jaeger.yaml:/etc/jaeger/jaeger.yaml:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.2
    user: "65534:65534"
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, "--web.listen-address=0.0.0.0:9090"]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-secrets:/secrets:ro
      - prometheus-data:/prometheus
    depends_on: *after-setup

networks:
  # Temporal, its UI and the run store, which nodes, Jaeger and Prometheus have no need to reach.
  control:
  database: {internal: true}

volumes:
  authority:
  operator-files:
  n1-data:
  n2-data:
  n3-data:
  n4-data:
  n5-data:
  postgres-data:
  prometheus-data:
  redis-data:
  n1-secrets:
  n2-secrets:
  n3-secrets:
  n4-secrets:
  n5-secrets:
  worker-secrets:
  operator-secrets:
  prometheus-secrets:
  redis-secrets:
  postgres-secrets:
  temporal-secrets:
  temporal-client-secrets:
