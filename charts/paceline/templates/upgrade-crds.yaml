{{- define "paceline.hook" -}}
labels: {{- include "paceline.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.crds.upgrade }}
{{- $name := printf "%s-crds" (include "paceline.operator" .) }}
{{- $global := printf "%s-crds" (include "paceline.global" .) }}
{{- $first := include "paceline.hook" (dict "root" . "weight" 0) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $first | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  {{- $first | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
      - {{ base $path | trimSuffix ".yaml" }}.paceline.dev
      {{- end }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  {{- $first | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- $scaled := include "paceline.scaled" . | fromYaml }}
{{- if $scaled.change }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $first | nindent 2 }}
rules:
  - apiGroups: [paceline.dev]
    resources: [brokerclusters/scale]
    resourceNames: [{{ .Values.cluster.name }}]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- $first | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "paceline.hook" (dict "root" . "weight" 1) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    # A mesh's sidecar would keep the Job from ending.
    metadata:
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "paceline.pod" . | nindent 6 }}
      containers:
        - name: upgrade-crds
          {{- include "paceline.container" . | nindent 10 }}
          args: [operator, --install-crds]
          env:
            # Helm itself applies the CRDs when it installs, and would not overwrite another manager's fields.
            - {name: PACELINE_FIELD_MANAGER, value: helm}
            {{- with $scaled.change }}
            - {name: PACELINE_SCALE, value: "{{ $.Values.cluster.name }}={{ . }}"}
            {{- end }}
{{- end }}
