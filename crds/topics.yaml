# Generated from operator/resources. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topics.paceline.dev
spec:
  group: paceline.dev
  names:
    categories:
    - paceline
    kind: Topic
    plural: topics
    shortNames:
    - plt
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.cluster
      name: Cluster
      type: string
    - jsonPath: .status.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.replicationFactor
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A topic in a BrokerCluster.
        properties:
          spec:
            default: {}
            description: What the topic should be.
            properties:
              cluster:
                description: The BrokerCluster. Optional where its namespace has just one. It is bound once, for good.
                maxLength: 63
                minLength: 1
                type: string
              clusterNamespace:
                description: The namespace of the BrokerCluster, which must list this one among its tenants. It is bound once, for good.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Topic configs by their Kafka names, as strings, numbers or booleans.
                type: object
              deletionPolicy:
                description: 'What deleting this resource does to the data: `Retain` (the default) keeps it, `Delete` deletes it.'
                enum:
                - Retain
                - Delete
                type: string
              partitions:
                description: It can only grow. If left out, a new topic gets `num.partitions` and an existing one keeps what it has.
                format: int32
                maximum: 100000
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: partitions can only grow
                  rule: self >= oldSelf
              readers:
                description: The tenants' namespaces whose users may be given Read and Describe on this topic.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 200
                type: array
              replicationFactor:
                description: Copies of each partition. It may change either way. If left out, a new topic gets `default.replication.factor` and an existing one keeps what it has.
                maximum: 32
                minimum: 1
                type: integer
              topicName:
                description: The name that clients use. It defaults to `metadata.name`, and cannot change.
                maxLength: 249
                minLength: 1
                pattern: ^[a-zA-Z0-9._-]+$
                type: string
                x-kubernetes-validations:
                - message: a topic cannot be named . or ..
                  rule: self != '.' && self != '..'
            type: object
          status:
            default:
              observedGeneration: -1
            description: The live topic.
            properties:
              cluster:
                description: The BrokerCluster that it is bound to.
                maxLength: 63
                type: string
              conditions:
                description: '`Ready`, `Reconciling`, `Stalled`, `Healthy` and `Balanced`.'
                items:
                  description: One aspect of a resource's state.
                  properties:
                    lastTransitionTime:
                      default: ''
                      description: When `status` last changed.
                      type: string
                    message:
                      default: ''
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation of the spec that it describes.
                      format: int64
                      type: integer
                    reason:
                      default: ''
                      description: The cause, in one word for programs.
                      type: string
                    status:
                      description: '`True` or `False`.'
                      type: string
                    type:
                      description: The aspect, such as `Ready`.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              offlinePartitions:
                description: Partitions with no leader.
                format: int64
                type: integer
              partitions:
                description: How many partitions it has.
                format: int32
                type: integer
              replicationFactor:
                description: How many replicas its first partition has, or is moving to.
                format: int32
                type: integer
              summary:
                description: The gist, in a few words.
                type: string
              topicId:
                description: The ID that clients see.
                type: string
              underMinIsrPartitions:
                description: Partitions that refuse acks=all writes.
                format: int64
                type: integer
              underReplicatedPartitions:
                description: Partitions with a replica out of sync.
                format: int64
                type: integer
              warnings:
                description: What was accepted but may not do what its author expects.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Topic
        type: object
        x-kubernetes-validations:
        - message: the topic's name cannot change
          rule: '(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : oldSelf.metadata.name)'
        - message: a topic's name has at most 249 characters; set spec.topicName
          rule: has(self.spec.topicName) || size(self.metadata.name) <= 249
        - message: the topic is bound to its cluster for good
          rule: '!has(self.spec.cluster) || !has(oldSelf.status) || !has(oldSelf.status.cluster) || self.spec.cluster == oldSelf.status.cluster'
        - message: the topic is bound to its cluster for good
          rule: '!has(oldSelf.status) || !has(oldSelf.status.cluster) || (has(self.spec.clusterNamespace) ? self.spec.clusterNamespace : '''') == (has(oldSelf.spec.clusterNamespace) ? oldSelf.spec.clusterNamespace : '''')'
    served: true
    storage: true
    subresources:
      status: {}
