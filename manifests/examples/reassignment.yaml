# Makes broker 2 the preferred leader of one partition.
apiVersion: paceline.dev/v1alpha1
kind: Reassignment
metadata:
  name: reorder-orders
spec:
  partitions:
    - {topic: orders, partition: 0, replicas: [2, 0, 1]}
  throttle: 10Mi
