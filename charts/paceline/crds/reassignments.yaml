# Generated from operator/resources. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reassignments.paceline.dev
spec:
  group: paceline.dev
  names:
    categories:
    - paceline
    kind: Reassignment
    plural: reassignments
    shortNames:
    - plr
    singular: reassignment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.cluster
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.percent
      name: Percent
      type: integer
    - jsonPath: .status.moved
      name: Moved
      type: string
    - jsonPath: .status.rate
      name: Rate
      type: string
    - jsonPath: .status.timeLeft
      name: Left
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A move of replicas between brokers or volumes. It runs once.
        properties:
          spec:
            description: What to move.
            properties:
              cancel:
                description: Put unfinished partitions back and remove their partial copies.
                type: boolean
              cluster:
                description: The BrokerCluster in this namespace. Optional where there is just one.
                maxLength: 63
                minLength: 1
                type: string
              dryRun:
                description: Only show the plan in the status.
                type: boolean
              partitions:
                description: Explicit moves, as in Kafka's reassignment JSON. Give either this or `rebalance`.
                items:
                  description: Where one partition should be.
                  properties:
                    logDirs:
                      description: For each replica, the path of a volume on its broker, or `any`.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    partition:
                      description: The partition's index.
                      format: int32
                      minimum: 0
                      type: integer
                    replicas:
                      description: Broker IDs. The first is the preferred leader.
                      items:
                        format: int32
                        type: integer
                      maxItems: 32
                      minItems: 1
                      type: array
                    topic:
                      description: The topic's name, as clients know it.
                      maxLength: 249
                      minLength: 1
                      type: string
                  required:
                  - partition
                  - replicas
                  - topic
                  type: object
                  x-kubernetes-validations:
                  - message: logDirs needs one entry for each replica
                    rule: '!has(self.logDirs) || size(self.logDirs) == 0 || size(self.logDirs) == size(self.replicas)'
                maxItems: 20000
                minItems: 1
                type: array
              rebalance:
                description: Lets the operator plan the moves. Give either this or `partitions`.
                properties:
                  brokers:
                    description: The brokers to spread them over. All, if left out.
                    items:
                      format: int32
                      type: integer
                    maxItems: 1000
                    minItems: 1
                    type: array
                  topics:
                    description: The topics to move. All, if left out.
                    items:
                      type: string
                    maxItems: 10000
                    minItems: 1
                    type: array
                type: object
              throttle:
                description: Bytes a second into or out of any one broker, such as `10Mi`. It may change while the move runs.
                minimum: 1
                pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                x-kubernetes-int-or-string: true
            type: object
            x-kubernetes-validations:
            - message: give either partitions or rebalance
              rule: has(self.partitions) != has(self.rebalance)
          status:
            default:
              observedGeneration: -1
            description: The plan and its progress.
            properties:
              brokers:
                description: In a dry run, each broker's load before and after.
                items:
                  description: What a plan does to one broker.
                  properties:
                    after:
                      description: Its load afterwards.
                      properties:
                        bytes:
                          description: The size of its replicas.
                          format: int64
                          type: integer
                        leaders:
                          description: Partitions whose preferred leader it is.
                          format: int64
                          type: integer
                        replicas:
                          description: Replicas that it holds.
                          format: int64
                          type: integer
                      required:
                      - bytes
                      - leaders
                      - replicas
                      type: object
                    before:
                      description: Its load now.
                      properties:
                        bytes:
                          description: The size of its replicas.
                          format: int64
                          type: integer
                        leaders:
                          description: Partitions whose preferred leader it is.
                          format: int64
                          type: integer
                        replicas:
                          description: Replicas that it holds.
                          format: int64
                          type: integer
                      required:
                      - bytes
                      - leaders
                      - replicas
                      type: object
                    broker:
                      description: The broker's ID.
                      format: int32
                      type: integer
                  required:
                  - after
                  - before
                  - broker
                  type: object
                type: array
              bytes:
                description: Bytes to copy in all.
                format: int64
                type: integer
              bytesDone:
                description: Bytes copied so far.
                format: int64
                type: integer
              cluster:
                description: The BrokerCluster that it is bound to.
                maxLength: 63
                type: string
              conditions:
                description: '`Ready`, `Reconciling` and `Stalled`.'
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
              moved:
                description: The last two, for people.
                type: string
              moves:
                description: In a dry run, the first moves of the plan.
                items:
                  description: One move of a plan.
                  properties:
                    bytes:
                      description: Bytes to copy.
                      format: int64
                      type: integer
                    from:
                      description: Its replicas now.
                      items:
                        format: int32
                        type: integer
                      type: array
                    partition:
                      description: The partition's index.
                      format: int32
                      type: integer
                    to:
                      description: Its replicas afterwards.
                      items:
                        format: int32
                        type: integer
                      type: array
                    topic:
                      description: The topic's name.
                      type: string
                  required:
                  - bytes
                  - from
                  - partition
                  - to
                  - topic
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              partitions:
                description: Partitions in the plan.
                format: int64
                type: integer
              partitionsDone:
                description: Partitions that have arrived.
                format: int64
                type: integer
              percent:
                description: The share of the work that is done.
                format: int32
                type: integer
              phase:
                default: Pending
                description: How far it has come.
                enum:
                - Pending
                - Planned
                - Running
                - Completed
                - Cancelled
                - Failed
                type: string
              rate:
                description: The current speed.
                type: string
              timeLeft:
                description: The time left at the current speed.
                type: string
              warnings:
                description: What was accepted but may not do what its author expects.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Reassignment
        type: object
        x-kubernetes-validations:
        - message: once a reassignment runs, only throttle and cancel can change; create a new one
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Running'', ''Completed'', ''Cancelled'']) || (!(has(self.spec.dryRun) && self.spec.dryRun) && (!has(self.spec.cluster) || !has(oldSelf.status.cluster) || self.spec.cluster == oldSelf.status.cluster) && (has(self.spec.partitions) ? has(oldSelf.spec.partitions) && self.spec.partitions == oldSelf.spec.partitions : has(oldSelf.spec.rebalance) && self.spec.rebalance == oldSelf.spec.rebalance))'
    served: true
    storage: true
    subresources:
      status: {}
