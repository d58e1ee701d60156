# A name that Kubernetes would refuse, and data that goes when this resource does.
apiVersion: paceline.dev/v1alpha1
kind: Topic
metadata:
  name: customer-profiles
spec:
  topicName: Customer_Profiles
  partitions: 3
  config:
    cleanup.policy: compact
  deletionPolicy: Delete
