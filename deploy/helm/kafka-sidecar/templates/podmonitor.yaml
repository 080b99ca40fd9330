{{- if .Values.podMonitor.enabled }}
{{- $release := dict "app.kubernetes.io/instance" .Release.Name }}
{{- $monitors := list (dict "suffix" "" "port" "kafka-sidecar" "selector" (.Values.podMonitor.selector | default $release)) }}
{{- if .Values.outbox.enabled }}
{{- $monitors = append $monitors (dict "suffix" "-outbox" "port" "outbox-relay" "selector" $release) }}
{{- end }}
{{- range $monitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ print (include "kafka-sidecar.name" $) .suffix | quote }}
  labels:
    {{- include "kafka-sidecar.labels" $ | nindent 4 }}
    {{- with $.Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ .port }}
      interval: {{ $.Values.podMonitor.interval }}
{{- end }}
{{- end }}
