# A name for each node. With no quorum no node is ready, and that is when a recovery must reach them.
apiVersion: v1
kind: Service
metadata:
  name: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
  ports:
    - {name: admin, port: 7401, targetPort: admin}
    - {name: https, port: 8401, targetPort: https}
---
# For Redis clients. It leads only to nodes that serve.
apiVersion: v1
kind: Service
metadata:
  name: requorum
spec:
  selector: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
  ports:
    - {name: resp, port: 6401, targetPort: resp}
---
# A queue of three voters can spare one.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodes
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: requorum
spec:
  serviceName: nodes
  replicas: 5
  # No node is ready until a majority runs, so none may wait for another.
  podManagementPolicy: Parallel
  # A ready node may still be catching up when a rolling update would stop the next. See docs/upgrades.md.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 60
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: node}
      containers:
        - name: node
          image: requorum
          args:
            - node
            - --name=$(POD_NAME)
            - --zone=$(ZONE)
            - --advertise=$(POD_NAME).nodes.requorum.svc:7401
            - --join=$(REQUORUM_CLUSTER)
            - --store=/var/lib/requorum/store
            - --listen=0.0.0.0:7401
            - --resp=0.0.0.0:6401
            - --resp-password-file=/etc/requorum/passwords/passwords
            - --http=0.0.0.0:8401
            - --http-password-file=/etc/requorum/passwords/http-passwords
          envFrom:
            - configMapRef: {name: requorum}
            - secretRef: {name: temporal, optional: true} # For TEMPORAL_API_KEY and the like.
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # Kubernetes 1.35 and later copy this label from the machine. Before that it is empty.
            - name: ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
          ports:
            - {name: resp, containerPort: 6401}
            - {name: admin, containerPort: 7401}
            - {name: https, containerPort: 8401}
          # /livez passes while the stores open and without a quorum. Nothing may restart a node for /readyz.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # No limits: a throttled node misses heartbeats, and memory grows with the queues.
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/requorum}
            - {name: certs, mountPath: /etc/requorum/certs, readOnly: true}
            - {name: passwords, mountPath: /etc/requorum/passwords, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: node-certs, defaultMode: 0440}
        - name: passwords
          secret: {secretName: passwords, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
