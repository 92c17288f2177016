apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slackwater.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
{{- range .Values.executorNamespaces | default (list .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slackwater.metadata" $ | nindent 2 }}
  namespace: {{ . }}
rules:
  - apiGroups: [""]
    resources: [pods]
    # patch is for the cluster autoscaler's annotation.
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    # Each belongs to its pod, so Kubernetes deletes it.
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "slackwater.metadata" $ | nindent 2 }}
  namespace: {{ . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "slackwater.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "slackwater.name" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
