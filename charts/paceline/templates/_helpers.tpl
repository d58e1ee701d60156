{{- define "paceline.operator" -}}
{{ .Release.Name | trunc 48 | trimSuffix "-" }}-operator
{{- end }}

{{/* For what has no namespace, so that releases of one name can live in several. */}}
{{- define "paceline.global" -}}
{{ include "paceline.operator" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "paceline.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toString }}
{{- end }}

{{- define "paceline.labels" -}}
app.kubernetes.io/name: paceline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "paceline.selector" -}}
{{ include "paceline.labels" . }}
app.kubernetes.io/component: operator
{{- end }}

{{/*
For a cluster that kubectl or an autoscaler has scaled. `keep` is its number of brokers, while cluster.replicas is as in
the last release. `change` is the new cluster.replicas, which Helm could not apply over the other's.
*/}}
{{- define "paceline.scaled" -}}
{{- if and .Release.IsUpgrade .Values.cluster.create .Values.cluster.replicas }}
{{- $live := lookup "paceline.dev/v1alpha1" "BrokerCluster" .Release.Namespace .Values.cluster.name }}
{{- $wanted := int .Values.cluster.replicas | toString }}
{{- $scaled := false }}
{{- range dig "metadata" "managedFields" list $live }}
{{- if and (ne .manager "helm") (hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas") }}{{ $scaled = true }}{{ end }}
{{- end }}
{{- if and $scaled (eq $wanted (dig "metadata" "annotations" "paceline.dev/chart-replicas" $wanted $live)) }}
keep: {{ $live.spec.replicas }}
{{- else if $scaled }}
change: {{ $wanted }}
{{- end }}
{{- end }}
{{- end }}

{{- define "paceline.pod" -}}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift gives each namespace its own users. */}}
  {{- if not (.Values.openshift | default (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.operator.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.operator.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.operator.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "paceline.container" -}}
image: {{ include "paceline.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.operator.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The namespaces that are watched by name: those with `clusters`, and those with only `tenants`. */}}
{{- define "paceline.watched" -}}
{{- $clusters := list }}
{{- $tenants := list }}
{{- if not .Values.watch.allNamespaces }}
{{- $tenants = .Values.watch.tenantNamespaces | default list }}
{{- if .Values.cluster.create }}
{{- range .Values.cluster.tenants }}{{ $tenants = concat $tenants (.namespaces | default list) }}{{ end }}
{{- end }}
{{- $tenants = without ($tenants | default list | uniq) .Release.Namespace }}
{{- range .Values.watch.namespaces | default (list .Release.Namespace) }}
{{- if not (has . $tenants) }}{{ $clusters = append $clusters . }}{{ end }}
{{- end }}
{{- $clusters = $clusters | default (list .Release.Namespace) }}
{{- end }}
{{- dict "clusters" $clusters "tenants" $tenants | toYaml }}
{{- end }}

{{/* What the operator may do in a tenant's namespace. */}}
{{- define "paceline.tenantRules" -}}
- apiGroups: [paceline.dev]
  resources: [topics, brokerusers]
  verbs: [get, list, watch]
- apiGroups: [paceline.dev]
  resources: [topics/status, brokerusers/status]
  verbs: [patch]
# Users' passwords and certificates.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* What the operator may do in each namespace where it runs clusters. */}}
{{- define "paceline.rules" -}}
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
{{- end }}
