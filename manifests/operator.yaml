# Generated from charts/paceline by manifests/generate. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paceline-operator
  namespace: "paceline"
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline-operator-paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
rules:
  # Racks, cordons and the addresses of NodePorts.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # No topic's data is deleted while the CRD is being deleted.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [topics.paceline.dev]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: paceline-operator-paceline
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: paceline-operator-paceline}
subjects:
  - {kind: ServiceAccount, name: paceline-operator, namespace: "paceline"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paceline-operator
  namespace: "paceline"
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
rules:
  # Its own image is the default for new clusters.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [paceline.dev]
    resources: [brokerclusters, topics, reassignments, brokerusers, mirrors]
    verbs: [get, list, watch]
  - apiGroups: [paceline.dev]
    resources: [brokerclusters/status, topics/status, reassignments/status, brokerusers/status, mirrors/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    # Where owner references are checked, setting one needs delete.
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, patch, delete]
  # The controller's state, certificates and users' passwords.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # No topic's data is deleted while its namespace is being deleted. OpenShift names the allowed users there.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paceline-operator
  namespace: "paceline"
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paceline-operator}
subjects:
  - {kind: ServiceAccount, name: paceline-operator, namespace: "paceline"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline-operator-paceline-edit
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
    # Kubernetes makes view a part of edit, and edit a part of admin.
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [paceline.dev]
    resources: [brokerclusters, brokerclusters/scale, topics, reassignments, brokerusers, mirrors]
    verbs: ["create","update","patch","delete","deletecollection"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: paceline-operator-paceline-view
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
    # Kubernetes makes view a part of edit, and edit a part of admin.
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [paceline.dev]
    resources: [brokerclusters, brokerclusters/scale, topics, reassignments, brokerusers, mirrors]
    verbs: ["get","list","watch"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paceline-operator
  namespace: "paceline"
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
    app.kubernetes.io/component: operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/instance: "paceline"
      app.kubernetes.io/component: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paceline-operator
  namespace: "paceline"
  labels:
    app.kubernetes.io/name: paceline
    app.kubernetes.io/instance: "paceline"
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/instance: "paceline"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paceline
        app.kubernetes.io/instance: "paceline"
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: paceline-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      enableServiceLinks: false
      # Leaders change only while an operator runs, so the replicas must not share a node or a zone.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: paceline
              app.kubernetes.io/instance: "paceline"
              app.kubernetes.io/component: operator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: paceline
              app.kubernetes.io/instance: "paceline"
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "paceline:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - operator
            - --log-format=text
            - --certificate-days=90
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: PACELINE_AUTHORITY_DAYS, value: "10950"}
            - {name: PACELINE_STALL_SECONDS, value: "600"}
          ports:
            - {name: metrics, containerPort: 9404}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
