# The operator draws a password and writes it to the Secret billing-credentials.
apiVersion: paceline.dev/v1alpha1
kind: BrokerUser
metadata:
  name: billing
spec:
  acls:
    - {resource: Topic, name: orders, operations: [Read]}
    - {resource: Topic, name: billing., pattern: Prefix, operations: [Read, Write]}
    - {resource: Group, name: billing, operations: [Read]}
