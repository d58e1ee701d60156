# Generated from operator/resources. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokerclusters.paceline.dev
spec:
  group: paceline.dev
  names:
    categories:
    - paceline
    kind: BrokerCluster
    plural: brokerclusters
    shortNames:
    - plc
    singular: brokercluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Brokers
      type: integer
    - jsonPath: .status.activeBrokers
      name: Active
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .status.bootstrap
      name: Bootstrap
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster of Paceline brokers.
        properties:
          spec:
            default: {}
            description: What the cluster should be.
            properties:
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Broker configs and topic defaults by their Kafka names, as strings, numbers or booleans.
                type: object
              demoted:
                description: Brokers that lead nothing while another can.
                items:
                  format: int32
                  maximum: 2147483647
                  minimum: 0
                  type: integer
                maxItems: 1000
                type: array
              encryptReplication:
                description: Encrypts the records that brokers copy to each other. Brokers authenticate each other either way.
                type: boolean
              evacuated:
                description: Brokers that hold no replicas. They are emptied, and get their share back when they are taken off the list.
                items:
                  format: int32
                  maximum: 2147483647
                  minimum: 0
                  type: integer
                maxItems: 1000
                type: array
              image:
                description: The brokers' image. Without it they keep the one that they were created with, which was the operator's.
                minLength: 1
                type: string
              listeners:
                description: Where clients connect. If left out, there is one listener, `plain`, on port 9092 inside the cluster.
                items:
                  description: A port for clients.
                  properties:
                    advertisedHost:
                      description: The host that clients are told, in place of the Service's, node's or load balancer's address. `{id}` stands for the broker's ID.
                      maxLength: 253
                      minLength: 1
                      pattern: ^([a-zA-Z0-9.:-]|\{id\})+$
                      type: string
                    advertisedPort:
                      description: The port that clients are told, in place of `port` or the node port.
                      maximum: 65535
                      minimum: 1
                      type: integer
                    authentication:
                      default: None
                      description: '`Scram` takes SCRAM-SHA-256 and -512. `Plain` takes those and PLAIN. `OAuth` takes OAUTHBEARER. With anything but `None`, a client may do only what its BrokerUser allows.'
                      enum:
                      - None
                      - Scram
                      - Plain
                      - Certificate
                      - OAuth
                      type: string
                    certificateSecret:
                      description: A `kubernetes.io/tls` Secret to serve, in place of a certificate from the operator's CA.
                      maxLength: 253
                      minLength: 1
                      type: string
                    externalTrafficPolicy:
                      description: '`Local` keeps clients'' addresses, and saves a hop between nodes.'
                      enum:
                      - Cluster
                      - Local
                      type: string
                    firstNodePort:
                      description: The node port of the bootstrap Service. Broker N has the one N + 1 above it. Kubernetes chooses, if left out.
                      maximum: 65535
                      minimum: 1
                      type: integer
                    loadBalancerClass:
                      description: Which implementation makes the load balancers. Kubernetes does not let it change on an existing Service.
                      maxLength: 317
                      minLength: 1
                      type: string
                    name:
                      description: It also names the port, and the Services of a listener that is reached from outside.
                      maxLength: 15
                      pattern: ^[a-z](-?[a-z0-9])*$
                      type: string
                      x-kubernetes-validations:
                      - message: control, replication and metrics name the brokers' own ports
                        rule: '!(self in [''control'', ''replication'', ''metrics''])'
                    oauth:
                      description: Whose tokens `OAuth` accepts. By default, this Kubernetes cluster's ServiceAccount tokens.
                      properties:
                        audience:
                          description: What a token's `aud` claim must hold. The default is `paceline`.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        caSecret:
                          description: A Secret whose `ca.crt` certifies the issuer's server, in place of the public authorities.
                          maxLength: 253
                          minLength: 1
                          type: string
                        issuer:
                          description: An outside issuer, exactly as its tokens' `iss` claim names it.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        jwksUri:
                          description: Where the issuer's keys are. By default, where its OpenID configuration says.
                          maxLength: 2048
                          pattern: ^https?://
                          type: string
                        userClaim:
                          description: The claim that holds the user's name. The default is `sub`.
                          maxLength: 253
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: jwksUri, userClaim and caSecret need issuer
                        rule: has(self.issuer) || !(has(self.jwksUri) || has(self.userClaim) || has(self.caSecret))
                    port:
                      description: The port on the brokers and on their Services.
                      maximum: 65535
                      minimum: 1024
                      type: integer
                      x-kubernetes-validations:
                      - message: ports 9090, 9091 and 9404 are the brokers' own
                        rule: '!(self in [9090, 9091, 9404])'
                    serviceAnnotations:
                      additionalProperties:
                        type: string
                      description: Annotations for the listener's NodePort or LoadBalancer Services. `{id}` stands for the broker's ID, or for `bootstrap`.
                      type: object
                    sourceRanges:
                      description: The CIDR ranges that the load balancers admit. Anyone, if left out.
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 100
                      type: array
                    tls:
                      default: false
                      description: Whether connections are encrypted.
                      type: boolean
                    type:
                      default: ClusterIP
                      description: '`ClusterIP` is reached from inside Kubernetes. The others give each broker a Service of that type.'
                      enum:
                      - ClusterIP
                      - NodePort
                      - LoadBalancer
                      type: string
                  required:
                  - name
                  - port
                  type: object
                  x-kubernetes-validations:
                  - message: 'Plain and Certificate authentication need tls: true'
                    rule: self.tls || !(self.authentication in ['Plain', 'Certificate'])
                  - message: 'certificateSecret needs tls: true'
                    rule: self.tls || !has(self.certificateSecret)
                  - message: 'sourceRanges and loadBalancerClass need type: LoadBalancer'
                    rule: self.type == 'LoadBalancer' || !(has(self.sourceRanges) || has(self.loadBalancerClass))
                  - message: 'firstNodePort and externalTrafficPolicy need type: NodePort or LoadBalancer'
                    rule: self.type != 'ClusterIP' || !(has(self.firstNodePort) || has(self.externalTrafficPolicy))
                  - message: 'oauth needs authentication: OAuth'
                    rule: self.authentication == 'OAuth' || !has(self.oauth)
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: each listener needs its own name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: each listener needs its own port
                  rule: self.all(a, self.exists_one(b, a.port == b.port))
              networkPolicy:
                description: If set, the operator keeps a NetworkPolicy for the brokers.
                properties:
                  clients:
                    description: NetworkPolicy peers that may reach the `ClusterIP` listeners. Anyone, if left out.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  metrics:
                    description: NetworkPolicy peers that may reach the metrics port. Anyone, if left out.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              objectStore:
                description: If set, every topic is copied there, and may keep less on the brokers' volumes than it retains.
                properties:
                  endpoint:
                    description: The address of a store that is not the cloud's own, such as `https://minio.example.com`.
                    maxLength: 1024
                    pattern: ^https?://
                    type: string
                  region:
                    description: The region of an S3 bucket, if not `us-east-1`.
                    maxLength: 64
                    minLength: 1
                    type: string
                  secret:
                    description: A Secret whose keys are the store's usual variables, such as `AWS_ACCESS_KEY_ID`. A change of it restarts nothing. Without it, brokers use their pods' workload identity.
                    maxLength: 253
                    minLength: 1
                    type: string
                  url:
                    description: '`s3://`, `gs://` or `az://`, then the bucket and a prefix that no other cluster uses. With `file:///`, every broker must mount the same folder.'
                    maxLength: 1024
                    pattern: ^((s3|gs|az)://[^/?#@ ]+|file:///)[^?#]*$
                    type: string
                required:
                - url
                type: object
              podTemplate:
                description: Part of a PodTemplateSpec, merged over the operator's. The broker's container is named `broker`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rackLabel:
                default: topology.kubernetes.io/zone
                description: The node label that gives a broker its rack.
                maxLength: 317
                minLength: 1
                type: string
              rackSpread:
                description: '`Required` leaves a broker''s pod pending rather than give its rack two brokers more than another has.'
                enum:
                - Preferred
                - Required
                type: string
              replicas:
                default: 3
                description: The number of brokers. Leaving brokers are emptied before their pods go.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              resources:
                description: The broker container's requests and limits.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              restore:
                description: 'Only for a new cluster: it starts from what another one has left in an object store.'
                properties:
                  url:
                    description: Another cluster's `objectStore.url`. It is only read, with this cluster's endpoint and credentials.
                    maxLength: 1024
                    pattern: ^((s3|gs|az)://[^/?#@ ]+|file:///)[^?#]*$
                    type: string
                required:
                - url
                type: object
              rollout:
                description: How brokers are restarted.
                properties:
                  byRack:
                    description: Restarts the brokers of a rack together, if every partition keeps its min ISR without that rack.
                    type: boolean
                  pauseSeconds:
                    description: How long a roll waits after a broker or a rack is back, before it goes on to the next.
                    maximum: 86400
                    minimum: 0
                    type: integer
                  paused:
                    default: false
                    description: Holds a roll between brokers.
                    type: boolean
                  waitForFragileTopics:
                    default: false
                    description: A topic with one replica, or with min ISR equal to its replication factor, takes no writes while one of its brokers restarts. If true, rolls and drains wait until no such topic is left. If false, they go on with a warning.
                    type: boolean
                type: object
              scaling:
                description: What happens when `replicas` changes.
                properties:
                  rebalance:
                    default: true
                    description: Whether replicas move onto new brokers by themselves.
                    type: boolean
                  throttle:
                    default: 50Mi
                    description: Bytes a second into or out of any one broker, for the moves that the operator starts itself.
                    minimum: 1
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                    x-kubernetes-int-or-string: true
                type: object
              storage:
                default:
                  size: 10Gi
                  volumes: 1
                description: Each broker's volumes.
                properties:
                  autoGrow:
                    description: If set, a claim grows by half when less than a fifth of its volume is free.
                    properties:
                      limit:
                        description: The largest size of one volume.
                        maxLength: 32
                        pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                        type: string
                    required:
                    - limit
                    type: object
                  className:
                    description: The StorageClass, if not the default one. Naming another replaces the volumes, one broker at a time.
                    maxLength: 253
                    type: string
                  size:
                    default: 10Gi
                    description: The size of each volume. Raising it grows the claims in place. Lowering it replaces them, one broker at a time.
                    maxLength: 32
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                    type: string
                    x-kubernetes-validations:
                    - message: must be above zero
                      rule: isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))
                  volumes:
                    default: 1
                    description: Volumes for each broker. It cannot change.
                    format: int32
                    maximum: 32
                    minimum: 1
                    type: integer
                    x-kubernetes-validations:
                    - message: the number of volumes cannot change
                      rule: self == oldSelf
                type: object
              tenants:
                description: Other namespaces that may declare Topics and BrokerUsers here. A namespace belongs to the first entry that takes it.
                items:
                  description: Some namespaces, each of which is a tenant of its own with these limits.
                  properties:
                    maxPartitions:
                      description: The most partitions that each namespace may have under its prefixes.
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                    namespaceSelector:
                      description: By label. An empty selector takes every namespace that the operator watches.
                      properties:
                        matchExpressions:
                          description: Conditions that it must all meet.
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: How it is compared.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and the other operators take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that it must have.
                          type: object
                      type: object
                    namespaces:
                      description: By name.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 1000
                      type: array
                    prefixes:
                      description: How the names of its topics, groups and transactional IDs begin. The default is `{namespace}.`, where `{namespace}` stands for the namespace's name. No two tenants' prefixes may overlap.
                      items:
                        maxLength: 128
                        pattern: ^([a-zA-Z0-9._-]|\{namespace\})+$
                        type: string
                      maxItems: 16
                      type: array
                    quotas:
                      description: The most that one of its users may have, and what a user gets that names none.
                      properties:
                        fetch:
                          description: Bytes a second that it may read.
                          minimum: 1
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                          x-kubernetes-int-or-string: true
                        produce:
                          description: Bytes a second that it may write, such as `10Mi`.
                          minimum: 1
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$
                          x-kubernetes-int-or-string: true
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set namespaces or namespaceSelector
                    rule: has(self.namespaces) || has(self.namespaceSelector)
                maxItems: 1000
                type: array
            type: object
            x-kubernetes-validations:
            - message: restore needs an objectStore for the new cluster
              rule: has(self.objectStore) || !has(self.restore)
          status:
            default:
              observedGeneration: -1
            description: The live cluster.
            properties:
              activeBrokers:
                default: 0
                description: Brokers that are registered and serving.
                format: int32
                type: integer
              bootstrap:
                description: The first listener's address, for `bootstrap.servers`.
                type: string
              brokers:
                description: Each broker's place and state.
                items:
                  description: One broker.
                  properties:
                    id:
                      description: Its ID, which is its pod's ordinal.
                      format: int32
                      type: integer
                    node:
                      description: The node that its pod is on.
                      type: string
                    rack:
                      description: That node's value of `rackLabel`.
                      type: string
                    state:
                      description: '`Active`, `Stopping`, `Fenced` or `Starting`.'
                      type: string
                  required:
                  - id
                  - state
                  type: object
                type: array
              clusterId:
                description: The ID that clients see.
                type: string
              conditions:
                description: '`Ready`, `Reconciling`, `Stalled`, `Healthy`, `Balanced`, `RacksKnown` and `SurvivesRackLoss`. With an object store also `BackedUp`, and with a restore `Restored`.'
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
              evictionsBlocked:
                description: Why no broker may be evicted now.
                type: string
              listeners:
                description: Every listener's address.
                items:
                  description: Where clients reach one listener.
                  properties:
                    bootstrap:
                      description: For `bootstrap.servers`.
                      type: string
                    name:
                      description: The listener's name.
                      type: string
                  required:
                  - bootstrap
                  - name
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              offlinePartitions:
                default: 0
                description: Partitions with no leader.
                format: int64
                type: integer
              replicas:
                default: 0
                description: Broker pods, leaving ones included.
                format: int32
                type: integer
              roll:
                description: Where the roll is, or why it waits.
                type: string
              selector:
                description: The label selector of the broker pods.
                type: string
              summary:
                description: The gist, in a few words.
                type: string
              underMinIsrPartitions:
                default: 0
                description: Partitions that refuse acks=all writes.
                format: int64
                type: integer
              underReplicatedPartitions:
                default: 0
                description: Partitions with a replica out of sync.
                format: int64
                type: integer
              updatedBrokers:
                default: 0
                description: Brokers whose pods match the current template.
                format: int32
                type: integer
              warnings:
                description: What was accepted but may not do what its author expects.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: BrokerCluster
        type: object
        x-kubernetes-validations:
        - message: the name must start with a letter and have at most 36 lower-case letters, digits and dashes, because Services are named after it
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,34}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
