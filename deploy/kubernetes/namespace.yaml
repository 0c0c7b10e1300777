apiVersion: v1
kind: Namespace
metadata:
  name: requorum
  labels:
    pod-security.kubernetes.io/enforce: restricted
