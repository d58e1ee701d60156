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
  # The life of its certificate authorities, which it renews in the same way.
  authorityDays: 10950
  # For the names in certificates. By default, the domain that the operator's pod searches.
  clusterDomain: ""
  # A cluster that has waited this long for the same thing is Stalled.
  stallSeconds: 600
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}

# Where the operator looks for BrokerClusters. By default, only in its own namespace.
watch:
  namespaces: []
  allNamespaces: false
  # Where it serves only a tenant's Topics and BrokerUsers, with fewer rights. Those in cluster.tenants count too.
  tenantNamespaces: []

# Leaves the pods' user to OpenShift. Helm finds that out by itself; set this where the chart is rendered offline.
openshift: false

rbac:
  # Lets Kubernetes' view role read Paceline's resources, and edit and admin write them.
  aggregate: true

crds:
  # Helm never upgrades a chart's CRDs, so a Job does before each install and upgrade.
  upgrade: true

# A BrokerCluster in the release's namespace. Besides these, it takes every field of that resource's spec.
cluster:
  create: true
  name: main
  # Defaults to the operator's image. Pin it, and upgrading the operator restarts no broker.
  image: ""
  # A number that kubectl has set stays until this one changes. With null, the chart never sets one.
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
