# With no image here, the brokers start on the operator's and keep it. Set spec.image to upgrade them.
apiVersion: paceline.dev/v1alpha1
kind: BrokerCluster
metadata:
  name: main
spec:
  replicas: 3
  storage:
    size: 10Gi
