# Where clients first reach the pool. They learn the nodes' own addresses from it, and data goes there.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "farspan.labels" . | nindent 4 }}
spec:
  selector: {{- include "farspan.selector" . | nindent 4 }}
  ports:
    - {name: farspan, port: 7411, targetPort: farspan}
