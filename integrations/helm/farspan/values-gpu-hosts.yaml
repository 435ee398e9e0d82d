# Hosts that lend what their GPU jobs leave. The node takes few CPUs and does not poll, and leaves
# the RDMA NICs to NCCL. Jobs on the host's network read its slabs through shared memory.
memory: 64Gi
threads: 2
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
topology:
  labels: [gpu]
settings:
  spin: 0s
