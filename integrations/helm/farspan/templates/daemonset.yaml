{{- $v := .Values }}
{{- $readsHost := include "farspan.readsHost" . }}
{{- $isRoot := or $v.rdma.enabled $v.spill.hostPath }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "farspan.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "farspan.selector" . | nindent 6 }}
  # One node at a time, and the next only once this one is ready, which waits for repair.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  minReadySeconds: 5
  template:
    metadata:
      labels:
        {{- include "farspan.selector" . | nindent 8 }}
        {{- with $v.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- $scraping := dict "prometheus.io/scrape" "true" "prometheus.io/port" (int $v.metricsPort | toString) }}
      annotations: {{- merge (dict) $v.podAnnotations $scraping | toYaml | nindent 8 }}
    spec:
      hostNetwork: {{ $v.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" $v.hostNetwork }}
      terminationGracePeriodSeconds: {{ add $v.drainSeconds 30 }}
      # A Service named farspan would set FARSPAN_* variables, which are the node's settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- if $readsHost }}
      serviceAccountName: {{ .Release.Name }}
      {{- end }}
      priorityClassName: {{ $v.priorityClassName | quote }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      tolerations: {{ toJson $v.tolerations }}
      affinity: {{ toJson $v.affinity }}
      {{- with $v.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsUser: {{ if $isRoot }}0{{ else }}65532{{ end }}
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if $readsHost }}
      initContainers:
        - name: topology
          image: {{ include "farspan.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command:
            - sh
            - -c
            - {{ .Files.Get "files/topology.sh" | toJson }}
          env:
            - {name: HOST_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ZONE_FROM, value: {{ quote $v.topology.zoneFrom }}}
            - {name: LABELS, value: {{ join " " $v.topology.labels | quote }}}
            - {name: LABELS_FROM, value: {{ join " " $v.topology.labelsFrom | quote }}}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            {{- include "farspan.confinement" . | nindent 12 }}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: account, mountPath: /etc/farspan/account, readOnly: true}
            - {name: topology, mountPath: /run/farspan}
      {{- end }}
      containers:
        - name: node
          image: {{ include "farspan.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          {{- if $readsHost }}
          command: [sh, -c, '. /run/farspan/topology && exec farspan serve "$@"', farspan]
          {{- else }}
          command: [farspan, serve]
          {{- end }}
          args: {{- include "farspan.flags" . | trim | nindent 12 }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: farspan, containerPort: {{ int $v.port }}}
            - {name: metrics, containerPort: {{ int $v.metricsPort }}}
          # A node that is restarted comes back empty, so this is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          # A pod that has been ready stays so. During an update, Kubernetes replaces all the old
          # pods that are not ready at once, so an outage of etcd would otherwise empty the pool.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 1000000
          resources:
            requests:
              cpu: {{ int $v.threads | quote }}
              memory: {{ include "farspan.podMemory" . }}
            limits:
              memory: {{ include "farspan.podMemory" . }}
              {{- if and $v.rdma.enabled $v.rdma.resource }}
              {{ $v.rdma.resource | quote }}: 1
              {{- end }}
          securityContext:
            {{- include "farspan.confinement" . | nindent 12 }}
            capabilities:
              drop: [ALL]
              # The runtime's seccomp profile allows mbind, for NUMA placement, only with SYS_NICE.
              add: [SYS_NICE{{ if $v.rdma.enabled }}, IPC_LOCK{{ end }}]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: secret, mountPath: /etc/farspan/secret, readOnly: true}
            {{- if $v.etcd.tls.secretName }}
            - {name: etcd, mountPath: /etc/farspan/etcd, readOnly: true}
            {{- end }}
            {{- if $v.spill.hostPath }}
            - {name: spill, mountPath: /var/lib/farspan/spill}
            {{- end }}
            {{- if $readsHost }}
            - {name: topology, mountPath: /run/farspan, readOnly: true}
            {{- end }}
      volumes:
        - name: secret
          secret:
            secretName: {{ quote $v.secret.name }}
            defaultMode: 288 # 0440
            items: [{key: {{ quote $v.secret.key }}, path: secret}]
        {{- if $v.etcd.tls.secretName }}
        - name: etcd
          secret:
            secretName: {{ quote $v.etcd.tls.secretName }}
            defaultMode: 288
            items:
              {{- range $file := list "ca" "cert" "key" }}
              {{- with get $v.etcd.tls $file }}
              - {key: {{ quote . }}, path: {{ $file }}}
              {{- end }}
              {{- end }}
        {{- end }}
        {{- if $v.spill.hostPath }}
        - name: spill
          hostPath: {path: {{ quote $v.spill.hostPath }}, type: Directory}
        {{- end }}
        {{- if $readsHost }}
        - name: topology
          emptyDir: {}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
