# docs/operations.md says how to choose these.

image:
  # Required. Build it from integrations/docker/Dockerfile, and push it to your registry.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: what each node lends, in Mi, Gi or Ti.
memory: ""
# The pod requests, and is limited to, `memory`, the node's own overhead, and this. It covers the
# buffers of connections, and the headroom below which a node moves slabs away.
memoryMargin: 2Gi
# The threads that move data. The pod requests a CPU for each, and has no limit on CPU.
threads: 2

# A Secret that exists already, with the secret that the pool's nodes share.
secret:
  name: farspan-secret
  key: secret

etcd:
  # Required, such as [https://etcd-0.etcd:2379]. Releases with the same etcd, prefix and secret
  # form one pool.
  endpoints: []
  prefix: /farspan/
  tls:
    # A Secret that exists already, and its keys. Leave empty a key that it has not.
    secretName: ""
    ca: ca.crt
    cert: tls.crt
    key: tls.key

# The shared-memory socket is reached within one network namespace, so a client uses it only if its
# pod and the node's are both on the host's network. RoCE needs the host's network too.
hostNetwork: true
port: 7411
# For /metrics, /healthz and /readyz. It has no authentication.
metricsPort: 7412
# What the link carries each second, which tenants share by weight, such as 12GB. By default what
# the NIC reports, which in a virtual machine or off the host's network is not the truth.
bandwidth: ""

# How long a node that is stopped moves its slabs away. The pod's grace period is 30 s longer.
drainSeconds: 120

topology:
  # The failure domain: one name for all of this release's nodes, or else the value of one of the
  # host's labels, such as topology.kubernetes.io/zone. By default each host is a domain.
  zone: ""
  zoneFrom: ""
  # Labels to which regions can be confined: names, and the values of those of these labels that
  # the host has. `zoneFrom` and `labelsFrom` give the pods' first step the right to read Nodes.
  labels: []
  labelsFrom: []

rdma:
  # The pod then runs as root with IPC_LOCK, since no other user's process would keep that capability.
  enabled: false
  # What the cluster's device plug-in offers. The pod asks for one of it, or if this is empty for none.
  resource: rdma/hca_shared_devices_a
  # Such as mlx5_0,mlx5_1. With `auto`, a node that finds none says so and offers only TCP.
  devices: auto

spill:
  # A folder on a fast disk, which exists on each host and belongs to root. The pod then runs as root.
  hostPath: ""
  # By default 3/4 of the disk's free space.
  size: ""

# Other flags of `farspan serve`, as strings, such as {repair-rate: 1GiB, tls-data: "true"}.
settings: {}

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
