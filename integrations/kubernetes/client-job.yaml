# A tenant's job, in the namespace of a release named farspan. It needs the tenant's token:
#
#   kubectl create secret generic farspan-token --from-file=token
apiVersion: batch/v1
kind: Job
metadata:
  name: farspan-client
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # To read a node on the same host through shared memory. Without these two lines it uses TCP.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
      containers:
        - name: client
          image: registry.example.com/farspan:0.1.0
          command: [farspan, bench, io, --op=read, --size=1MiB, --depth=8, --seconds=1, --json]
          env:
            - {name: FARSPAN_POOL, value: "farspan://farspan:7411"}
            - {name: FARSPAN_TOKEN_FILE, value: /etc/farspan/token/token}
          # For RDMA, add the device plug-in's resource to the limits, and run as root with IPC_LOCK.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Not with subPath, which would keep a rotated token from arriving.
          volumeMounts:
            - {name: token, mountPath: /etc/farspan/token, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: farspan-token, defaultMode: 288} # 0440
