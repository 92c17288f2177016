{{- define "slackwater.name" -}}
{{- if contains "slackwater" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-slackwater" .Release.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "slackwater.selector" -}}
app.kubernetes.io/name: slackwater
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "slackwater.metadata" -}}
name: {{ include "slackwater.name" . }}
labels:
  {{- include "slackwater.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
