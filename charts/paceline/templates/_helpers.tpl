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

{{- define "paceline.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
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

{{/* What the operator may do in each namespace that it watches. */}}
{{- define "paceline.rules" -}}
- apiGroups: [paceline.dev]
  resources: [brokerclusters, topics, reassignments, brokerusers]
  verbs: [get, list, watch]
- apiGroups: [paceline.dev]
  resources: [brokerclusters/status, topics/status, reassignments/status, brokerusers/status]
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
  verbs: [list, watch, patch]
# The controller's state, certificates and users' passwords.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# No topic's data is deleted while its namespace is being deleted.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}
