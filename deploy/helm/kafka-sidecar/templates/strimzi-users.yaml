{{- if .Values.strimzi.user.enabled }}
{{- $name := include "kafka-sidecar.name" . }}
{{- $sourceTopics := include "kafka-sidecar.sourceTopics" . | fromJsonArray }}
{{- $users := dict }}

{{- if .Values.group }}
{{- $prefix := print (include "kafka-sidecar.topicPrefix" .) "." }}
{{- $readerAcls := list (dict "resource" (dict "type" "group" "name" .Values.group) "operations" (list "Read" "Describe")) }}
{{- range concat $sourceTopics (.Values.strimzi.user.removedTopics | default list) }}
{{- $resource := include "kafka-sidecar.topicResource" . | fromJson }}
{{- $readerAcls = append $readerAcls (dict "resource" $resource "operations" (list "Read" "Describe" "DescribeConfigs")) }}
{{- end }}
{{- $prefixResource := dict "type" "topic" "name" $prefix "patternType" "prefix" }}

{{- /* If Strimzi manages the topics, the sidecar neither creates them nor adds partitions. */}}
{{- $adminOperations := .Values.strimzi.topics.enabled | ternary list (list "Create" "Alter") }}
{{- $operations := concat (list "Read" "Write" "Describe" "DescribeConfigs" "Delete") $adminOperations }}
{{- $_ := append $readerAcls (dict "resource" $prefixResource "operations" $operations) | uniq | set $users $name }}

{{- if .Values.strimzi.user.operator }}
{{- $acls := append $readerAcls (dict "resource" $prefixResource "operations" (list "Read" "Describe")) }}
{{- range list "control" "inbox" "resolved" "state" }}
{{- $acls = append $acls (dict "resource" (dict "type" "topic" "name" (print $prefix .)) "operations" (list "Write")) }}
{{- end }}
{{- $_ := uniq $acls | set $users (print $name "-operator") }}
{{- end }}
{{- end }}

{{- if .Values.outbox.enabled }}
{{- $acls := list }}
{{- range $sourceTopics }}
{{- if not (regexMatch `[*?]` .) }}
{{- $acls = append $acls (dict "resource" (dict "type" "topic" "name" .) "operations" (list "Write" "Describe")) }}
{{- end }}
{{- end }}
{{- $_ := set $users (print $name "-outbox") $acls }}
{{- end }}

{{- range $user, $acls := $users }}
---
{{ include "kafka-sidecar.strimziMetadata" (dict "chart" $ "kind" "KafkaUser" "name" $user) }}
spec:
  authentication:
    type: {{ $.Values.strimzi.user.authentication }}
  authorization:
    type: simple
    acls: {{- toYaml $acls | nindent 6 }}
{{- end }}
{{- end }}
