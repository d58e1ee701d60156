apiVersion: paceline.dev/v1alpha1
kind: Topic
metadata:
  name: orders
spec:
  partitions: 6
  replicationFactor: 3
  config:
    min.insync.replicas: 2
    retention.ms: 604800000
