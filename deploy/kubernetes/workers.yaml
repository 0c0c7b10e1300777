# For Prometheus to find the workers.
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: worker}
  ports:
    - {name: https, port: 8400, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: worker}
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
      # One should outlive the loss of a zone.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: requorum
          args:
            - worker
            - --http=0.0.0.0:8400
            - --run-store-certs=/etc/requorum/run-store/ca.crt
            - --run-store-password-file=/etc/requorum/run-store/password
          envFrom:
            - configMapRef: {name: requorum}
            - secretRef: {name: temporal, optional: true} # For TEMPORAL_API_KEY and the like.
          ports:
            - {name: https, containerPort: 8400}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /etc/requorum/certs, readOnly: true}
            - {name: run-store, mountPath: /etc/requorum/run-store, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: worker-certs, defaultMode: 0440}
        - name: run-store
          secret: {secretName: run-store, defaultMode: 0440}
