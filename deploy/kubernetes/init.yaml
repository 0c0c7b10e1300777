# Founds the cluster, unless a node already belongs to one. It fails, and is retried, until all five nodes answer.
apiVersion: batch/v1
kind: Job
metadata:
  name: init
spec:
  backoffLimit: 20
  # A Job's image cannot be changed, so a finished one must be gone before an upgrade.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app.kubernetes.io/name: requorum, app.kubernetes.io/component: init}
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
      restartPolicy: OnFailure
      containers:
        - name: init
          image: requorum
          command: [sh, -c, requorum init --finish || requorum init]
          envFrom:
            - configMapRef: {name: requorum}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /etc/requorum/certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: worker-certs, defaultMode: 0440}
