{{- if .Values.cluster.create }}
{{- if and .Values.watch.namespaces (not .Values.watch.allNamespaces) (not (has .Release.Namespace .Values.watch.namespaces)) }}
{{- fail "cluster.create needs the release's namespace in watch.namespaces; add it, or set cluster.create=false" }}
{{- end }}
{{- $spec := omit .Values.cluster "create" "name" | deepCopy }}
{{- $_ := set $spec "image" (.Values.cluster.image | default (include "paceline.image" .)) }}
{{- if not $spec.config }}{{ $_ := unset $spec "config" }}{{ end }}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- if $secrets }}
{{- $spec = merge $spec (dict "podTemplate" (dict "spec" (dict "imagePullSecrets" $secrets))) }}
{{- end }}
{{- if ne .Values.image.pullPolicy "IfNotPresent" }}
{{- $containers := dig "podTemplate" "spec" "containers" list $spec }}
{{- $listed := false }}
{{- range $containers }}
{{- if eq .name "broker" }}{{ $listed = true }}{{ $_ := merge . (dict "imagePullPolicy" $.Values.image.pullPolicy) }}{{ end }}
{{- end }}
{{- if not $listed }}
{{- $containers = append $containers (dict "name" "broker" "imagePullPolicy" .Values.image.pullPolicy) }}
{{- $spec = mergeOverwrite $spec (dict "podTemplate" (dict "spec" (dict "containers" $containers))) }}
{{- end }}
{{- end }}
{{- $scaled := include "paceline.scaled" . | fromYaml }}
{{- if not .Values.cluster.replicas }}
{{- $_ := unset $spec "replicas" }}
{{- else if $scaled.keep }}
{{- $_ := set $spec "replicas" $scaled.keep }}
{{- end }}
apiVersion: paceline.dev/v1alpha1
kind: BrokerCluster
metadata:
  name: {{ .Values.cluster.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "paceline.labels" . | nindent 4 }}
  {{- with .Values.cluster.replicas }}
  annotations:
    paceline.dev/chart-replicas: {{ int . | quote }}
  {{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
