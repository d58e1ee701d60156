apiVersion: v1
kind: Namespace
metadata:
  name: paceline
  labels:
    pod-security.kubernetes.io/enforce: restricted
