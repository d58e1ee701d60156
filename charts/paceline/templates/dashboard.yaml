{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | trunc 48 | trimSuffix "-" }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "paceline.labels" . | nindent 4 }}
    {{- merge (dict) .Values.monitoring.dashboard.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  paceline.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
