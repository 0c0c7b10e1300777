# See docs/deploy.md. Run make-secrets.sh first, and set the image and the two addresses below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: requorum # The addresses below and in nodes.yaml, and the certificates, name it too.

resources: [namespace.yaml, nodes.yaml, init.yaml, workers.yaml]

images:
  - name: requorum
    newName: registry.example.com/requorum
    newTag: set-me

configMapGenerator:
  - name: requorum
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal.svc:7233
      - REQUORUM_RUN_STORE=rediss://redis.redis.svc:6379
      - TEMPORAL_NAMESPACE=requorum
      - REQUORUM_CERTS=/etc/requorum/certs
      - REQUORUM_CLUSTER=requorum-0.nodes.requorum.svc:7401,requorum-1.nodes.requorum.svc:7401,requorum-2.nodes.requorum.svc:7401,requorum-3.nodes.requorum.svc:7401,requorum-4.nodes.requorum.svc:7401

secretGenerator:
  - name: node-certs
    type: kubernetes.io/tls
    files: [secrets/node/ca.crt, secrets/node/tls.crt, secrets/node/tls.key]
  - name: worker-certs
    type: kubernetes.io/tls
    files: [secrets/worker/ca.crt, secrets/worker/tls.crt, secrets/worker/tls.key]
  - name: passwords
    files: [secrets/passwords, secrets/http-passwords]
  - name: run-store
    files: [secrets/run-store/ca.crt, secrets/run-store/password]

# The names stay the same, so running pods see renewed certificates and changed passwords.
generatorOptions:
  disableNameSuffixHash: true
