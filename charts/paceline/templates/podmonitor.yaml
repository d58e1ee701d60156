{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "paceline.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "paceline.labels" . | nindent 4 }}
    {{- with .Values.monitoring.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "paceline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A cluster's series name its own namespace, which may not be the operator's.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | trunc 48 | trimSuffix "-" }}-brokers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "paceline.labels" . | nindent 4 }}
    {{- with .Values.monitoring.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- if .Values.watch.allNamespaces }}
  namespaceSelector: {any: true}
  {{- else if .Values.watch.namespaces }}
  namespaceSelector:
    matchNames: {{ toJson .Values.watch.namespaces }}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: paceline
      app.kubernetes.io/component: broker
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_paceline_dev_cluster]
          targetLabel: broker_cluster
{{- end }}
