{{- if .Values.monitoring.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | trunc 48 | trimSuffix "-" }}-alerts
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "paceline.labels" . | nindent 4 }}
    {{- with .Values.monitoring.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
