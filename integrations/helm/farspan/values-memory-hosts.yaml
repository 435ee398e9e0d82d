# Hosts that are there for their memory: here with 256 GiB, and a 100 Gb/s RDMA NIC.
memory: 224Gi
threads: 8
bandwidth: 12GB
drainSeconds: 300
nodeSelector:
  farspan/host: memory
topology:
  labels: [memory]
rdma:
  enabled: true
settings:
  repair-rate: 2GiB
