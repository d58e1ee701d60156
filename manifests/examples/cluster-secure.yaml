# Every client is authenticated, and everything on the network is encrypted.
apiVersion: paceline.dev/v1alpha1
kind: BrokerCluster
metadata:
  name: secure
spec:
  replicas: 3
  storage:
    size: 100Gi
  resources:
    requests: {cpu: "1", memory: 1Gi}
  encryptReplication: true
  listeners:
    - {name: inside, port: 9093, tls: true, authentication: Scram}
    - {name: outside, port: 9094, type: NodePort, tls: true, authentication: Scram}
  networkPolicy:
    clients:
      - namespaceSelector:
          matchLabels: {paceline-clients: "true"}
