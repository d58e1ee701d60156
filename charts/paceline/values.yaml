image:
  repository: paceline
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

operator:
  # For each cluster one replica is active, and the other takes over within seconds.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # text or json
  logFormat: text
  # The life of the certificates that the operator issues. It renews each when a third is left.
  certificateDays: 90
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}

# Where the operator looks for BrokerClusters. By default, only in its own namespace.
watch:
  namespaces: []
  allNamespaces: false

crds:
  # Helm never upgrades a chart's CRDs, so a Job does before each install and upgrade.
  upgrade: true

# A BrokerCluster in the release's namespace. Besides these, it takes every field of that resource's spec.
cluster:
  create: true
  name: main
  # Defaults to the operator's image. Pin it, and upgrading the operator restarts no broker.
  image: ""
  # Set it to null if you scale with kubectl, so that Helm leaves the number alone.
  replicas: 3
  storage:
    size: 10Gi
  config: {}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's sidecar.
  dashboard: {enabled: false, labels: {}}
