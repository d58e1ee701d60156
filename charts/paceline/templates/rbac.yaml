{{- $name := include "paceline.operator" . -}}
{{- $watched := include "paceline.watched" . | fromYaml -}}
{{- $named := concat $watched.clusters $watched.tenants | default list -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "paceline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "paceline.global" . }}
  labels: {{- include "paceline.labels" . | nindent 4 }}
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
  {{- if or .Values.watch.allNamespaces (gt (len $named) 1) }}
  # Tenants' labels, and whether they are being deleted. By then a Role inside them may be gone.
  - apiGroups: [""]
    resources: [namespaces]
    {{- with $named }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.watch.allNamespaces }}
  {{- include "paceline.rules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "paceline.global" . }}
  labels: {{- include "paceline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "paceline.global" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- range $namespace := append $named .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "paceline.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  # Its own image is the default for new clusters.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
  {{- if has $namespace $watched.clusters }}
  {{- include "paceline.rules" $ | nindent 2 }}
  {{- else if has $namespace $watched.tenants }}
  {{- include "paceline.tenantRules" $ | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "paceline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
