{{- if dig "rbac" "aggregate" true .Values.AsMap }}
{{- $writes := list "create" "update" "patch" "delete" "deletecollection" }}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" $writes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "paceline.global" $ }}-{{ $role }}
  labels:
    {{- include "paceline.labels" $ | nindent 4 }}
    # Kubernetes makes view a part of edit, and edit a part of admin.
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [paceline.dev]
    resources: [brokerclusters, brokerclusters/scale, topics, reassignments, brokerusers, mirrors]
    verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}
