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
{{- $container := dict "name" "broker" "imagePullPolicy" .Values.image.pullPolicy }}
{{- $spec = merge $spec (dict "podTemplate" (dict "spec" (dict "containers" (list $container)))) }}
{{- end }}
apiVersion: paceline.dev/v1alpha1
kind: BrokerCluster
metadata:
  name: {{ .Values.cluster.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "paceline.labels" . | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
