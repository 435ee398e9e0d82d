{{- define "farspan.selector" -}}
app.kubernetes.io/name: farspan
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "farspan.labels" -}}
{{ include "farspan.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "farspan.image" -}}
{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Not empty if the pods look up their host's labels. */}}
{{- define "farspan.readsHost" -}}
{{ if or .Values.topology.zoneFrom .Values.topology.labelsFrom }}true{{ end }}
{{- end }}

{{/* A size in Mi, Gi or Ti, as a number of MiB. */}}
{{- define "farspan.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" . | atoi) (get (dict "M" 1 "G" 1024 "T" 1048576) (regexFind "[MGT]" .)) }}
{{- end }}

{{/* A node does not start unless its cgroup has room for its overhead: see src/node/slab_table.hpp. */}}
{{- define "farspan.podMemory" -}}
{{- $lent := required "set memory to what each node lends, such as 64Gi" .Values.memory | include "farspan.mebibytes" | atoi }}
{{- $overhead := add 48 (div (add $lent 255) 256) (ternary 0 64 (empty .Values.spill.hostPath)) }}
{{- add $lent $overhead (include "farspan.mebibytes" .Values.memoryMargin | atoi) }}Mi
{{- end }}

{{/* The flags of `farspan serve`, as a list. The brackets suit IPv4 and IPv6 alike. */}}
{{- define "farspan.flags" -}}
{{- $v := .Values }}
{{- $tls := $v.etcd.tls }}
{{- if not $v.etcd.endpoints }}{{ fail "set etcd.endpoints to the members of the etcd that holds the catalog" }}{{ end }}
{{- if eq (int $v.port) (int $v.metricsPort) }}{{ fail "port and metricsPort must differ" }}{{ end }}
{{- if and $v.topology.zone $v.topology.zoneFrom }}{{ fail "set topology.zone or topology.zoneFrom, not both" }}{{ end }}
{{- if and $v.spill.size (not $v.spill.hostPath) }}{{ fail "spill.size needs spill.hostPath" }}{{ end }}
{{- if ne (empty $tls.cert) (empty $tls.key) }}{{ fail "set both etcd.tls.cert and etcd.tls.key, or neither" }}{{ end }}
{{- $flags := dict
  "memory" $v.memory
  "listen" (printf "[$(POD_IP)]:%d" (int $v.port))
  "metrics" (printf "[$(POD_IP)]:%d" (int $v.metricsPort))
  "threads" (int $v.threads | toString)
  "secret-file" "/etc/farspan/secret/secret"
  "etcd" (join "," $v.etcd.endpoints)
  "etcd-prefix" $v.etcd.prefix
  "drain-timeout" (printf "%ds" (int $v.drainSeconds))
  "bandwidth" $v.bandwidth
  "zone" $v.topology.zone
  "labels" (ternary "" (join "," $v.topology.labels) (not (empty $v.topology.labelsFrom)))
  "rdma-devices" (ternary $v.rdma.devices "off" $v.rdma.enabled)
  "spill" (ternary "" "/var/lib/farspan/spill" (empty $v.spill.hostPath))
  "spill-size" $v.spill.size }}
{{- range $file := list "ca" "cert" "key" }}
  {{- $isGiven := and $tls.secretName (get $tls $file) | empty | not }}
  {{- $_ := set $flags (print "etcd-" $file) (ternary (print "/etc/farspan/etcd/" $file) "" $isGiven) }}
{{- end }}
{{- range $name, $value := $v.settings }}
  {{- if hasKey $flags $name }}{{ fail (printf "settings.%s: the chart sets that flag, from a value of its own in values.yaml" $name) }}{{ end }}
  {{- $_ := set $flags $name $value }}
{{- end }}
{{- range $name, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%s" $name $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "farspan.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
{{- end }}
