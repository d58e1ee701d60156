# Generated from operator/resources. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mirrors.paceline.dev
spec:
  group: paceline.dev
  names:
    categories:
    - paceline
    kind: Mirror
    plural: mirrors
    shortNames:
    - plm
    singular: mirror
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.source.bootstrap
      name: Source
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.lag
      name: Lag
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Copies topics and group offsets from a Kafka or Paceline cluster, with the same offsets.
        properties:
          spec:
            description: What to copy, and from where.
            properties:
              cluster:
                description: The BrokerCluster. Optional where its namespace has just one. It is bound once, for good.
                maxLength: 63
                minLength: 1
                type: string
              force:
                default: false
                description: Promotes them at once, without what has not been copied, also if the source cannot be reached.
                type: boolean
              groups:
                description: The groups whose committed offsets are copied, named in the same way. The default is all.
                items:
                  maxLength: 250
                  minLength: 1
                  type: string
                maxItems: 5000
                type: array
              promote:
                description: Topics, named in the same way, that stop following and take writes once they have caught up. It cannot be undone.
                items:
                  maxLength: 250
                  pattern: ^([a-zA-Z0-9._-]+\*?|\*)$
                  type: string
                maxItems: 5000
                type: array
              source:
                description: 'The cluster to copy from: Kafka 3.1 or later, or Paceline.'
                properties:
                  bootstrap:
                    description: '`HOST:PORT`, or several with commas between them.'
                    maxLength: 4096
                    minLength: 1
                    type: string
                  mechanism:
                    description: The SASL mechanism, if the source asks for a password.
                    enum:
                    - SCRAM-SHA-512
                    - SCRAM-SHA-256
                    - PLAIN
                    type: string
                  secret:
                    description: A Secret in this namespace with `username`, `password`, `ca.crt`, `tls.crt` and `tls.key`, as far as they are needed. Without `ca.crt`, the public authorities are trusted.
                    maxLength: 253
                    minLength: 1
                    type: string
                  tls:
                    default: false
                    description: Whether to use TLS.
                    type: boolean
                required:
                - bootstrap
                type: object
                x-kubernetes-validations:
                - message: a mechanism needs a secret with username and password
                  rule: '!has(self.mechanism) || has(self.secret)'
              throttle:
                description: Bytes a second that any one broker fetches from the source, such as `50Mi`.
                minimum: 1
                pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                x-kubernetes-int-or-string: true
              topics:
                description: Names. A trailing `*` matches any ending, also of topics that are created later.
                items:
                  maxLength: 250
                  pattern: ^([a-zA-Z0-9._-]+\*?|\*)$
                  type: string
                maxItems: 5000
                minItems: 1
                type: array
            required:
            - source
            - topics
            type: object
          status:
            default:
              observedGeneration: -1
            description: How far the copy is.
            properties:
              cluster:
                description: The BrokerCluster that it is bound to.
                type: string
              conditions:
                description: '`Ready` holds when every topic is Following or Promoted.'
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lag:
                description: The records that are not copied yet, over all topics that follow. Offsets that compaction has emptied count too.
                format: int64
                type: integer
              observedGeneration:
                default: -1
                description: The `metadata.generation` that this status describes.
                format: int64
                type: integer
              phase:
                description: That of the topic that is least far along.
                type: string
              topics:
                description: Up to 500 of them, those that are least far along first. `paceline mirrors NAME` shows all.
                items:
                  description: One topic of a mirror.
                  properties:
                    lag:
                      description: How far behind it was last seen to be.
                      format: int64
                      type: integer
                    message:
                      description: What it waits for, or why it has failed.
                      type: string
                    name:
                      description: Its name, on both clusters.
                      type: string
                    phase:
                      description: '`Copying`, `Following`, `Promoting`, `Promoted` or `Failed`.'
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              warnings:
                description: What the copy may lack.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Mirror
        type: object
    served: true
    storage: true
    subresources:
      status: {}
