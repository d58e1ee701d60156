apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "paceline.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "paceline.selector" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "paceline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "paceline.selector" . | nindent 8 }}
        {{- with .Values.operator.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "paceline.operator" . }}
      {{- include "paceline.pod" . | nindent 6 }}
      # Leaders change only while an operator runs, so the replicas must not share a node or a zone.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "paceline.selector" . | nindent 14 }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "paceline.selector" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "paceline.container" . | nindent 10 }}
          args:
            - operator
            - --log-format={{ .Values.operator.logFormat }}
            - --certificate-days={{ .Values.operator.certificateDays }}
            {{- if .Values.watch.allNamespaces }}
            - --all-namespaces
            {{- else }}
            {{- $watched := include "paceline.watched" . | fromYaml }}
            {{- range .Values.watch.namespaces }}
            {{- if has . $watched.clusters }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- end }}
            {{- range $watched.tenants }}
            - --tenant-namespace={{ . }}
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- range $name, $key := dict "AUTHORITY_DAYS" "authorityDays" "CLUSTER_DOMAIN" "clusterDomain" "STALL_SECONDS" "stallSeconds" }}
            {{- with get $.Values.operator $key }}
            - {name: PACELINE_{{ $name }}, value: {{ toString . | quote }}}
            {{- end }}
            {{- end }}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "paceline.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "paceline.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "paceline.selector" . | nindent 6 }}
