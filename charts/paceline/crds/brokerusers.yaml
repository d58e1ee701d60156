# Generated from operator/resources. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokerusers.paceline.dev
spec:
  group: paceline.dev
  names:
    categories:
    - paceline
    kind: BrokerUser
    plural: brokerusers
    shortNames:
    - plu
    singular: brokeruser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.authentication
      name: Authentication
      type: string
    - jsonPath: .status.secret
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.username
      name: Username
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A client's credentials and rights. Its user name is the resource's name, and for a tenant `NAMESPACE.NAME`.
        properties:
          spec:
            default: {}
            description: Who the client is and what it may do.
            properties:
              acls:
                description: What the user may do. All else is denied.
                items:
                  description: Rights on one resource, or on all that share a prefix.
                  properties:
                    name:
                      description: Its name, or `*` for all. `Cluster` has none.
                      maxLength: 249
                      minLength: 1
                      type: string
                    operations:
                      description: What is allowed, in Kafka's terms.
                      items:
                        description: What an ACL allows.
                        enum:
                        - All
                        - Read
                        - Write
                        - Create
                        - Delete
                        - Alter
                        - Describe
                        - DescribeConfigs
                        - AlterConfigs
                        - IdempotentWrite
                        type: string
                      maxItems: 16
                      minItems: 1
                      type: array
                    pattern:
                      default: Literal
                      description: Whether `name` is a whole name or a prefix.
                      enum:
                      - Literal
                      - Prefix
                      type: string
                    resource:
                      description: The kind of resource.
                      enum:
                      - Topic
                      - Group
                      - TransactionalId
                      - Cluster
                      type: string
                  required:
                  - operations
                  - resource
                  type: object
                  x-kubernetes-validations:
                  - message: every resource but Cluster needs a name
                    rule: has(self.name) != (self.resource == 'Cluster')
                maxItems: 1000
                type: array
              authentication:
                default: Password
                description: '`Password` serves for SCRAM and PLAIN. `Certificate` is a client certificate from the operator''s CA. `ServiceAccount` is a pod''s projected token. `OAuth` is a token from a listener''s `oauth.issuer`.'
                enum:
                - Password
                - Certificate
                - ServiceAccount
                - OAuth
                type: string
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
              passwordOverlapSeconds:
                description: How long the old password stays valid after a change. With none, its connections close at once.
                maximum: 2592000
                minimum: 0
                type: integer
              passwordSecret:
                description: Takes the password from a Secret in this namespace. Without it the operator draws one.
                properties:
                  key:
                    default: password
                    description: The key within it.
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              quotas:
                description: Limits on the user's traffic at each broker.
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
              serviceAccountName:
                description: The ServiceAccount in this namespace whose pods log in as this user. It defaults to `metadata.name`.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: 'passwordSecret needs authentication: Password'
              rule: self.authentication == 'Password' || !has(self.passwordSecret)
            - message: 'serviceAccountName needs authentication: ServiceAccount'
              rule: self.authentication == 'ServiceAccount' || !has(self.serviceAccountName)
          status:
            default:
              observedGeneration: -1
            description: The live user.
            properties:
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
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              secret:
                description: The Secret for the application to mount.
                type: string
              username:
                description: The name that it has in the cluster.
                type: string
            type: object
        required:
        - spec
        title: BrokerUser
        type: object
        x-kubernetes-validations:
        - message: a user's name has at most 64 characters
          rule: size(self.metadata.name) <= 64
        - message: the user is bound to its cluster for good
          rule: '!has(self.spec.cluster) || !has(oldSelf.status) || !has(oldSelf.status.cluster) || self.spec.cluster == oldSelf.status.cluster'
        - message: the user is bound to its cluster for good
          rule: '!has(oldSelf.status) || !has(oldSelf.status.cluster) || (has(self.spec.clusterNamespace) ? self.spec.clusterNamespace : '''') == (has(oldSelf.spec.clusterNamespace) ? oldSelf.spec.clusterNamespace : '''')'
    served: true
    storage: true
    subresources:
      status: {}
