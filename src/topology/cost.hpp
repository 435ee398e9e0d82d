#pragma once

// The path cost model, whose method is in docs/topology.md. Rates are GB/s in one direction.

#include "topology/graph.hpp"

namespace farspan::topology {

/// What transfers get from a GPU's PCIe link. Adds to `assumptions` if it is not known.
double pcie_rate(const Gpu& gpu, std::vector<std::string>& assumptions);

/// Whether two GPUs can reach each other's memory over PCIe: as the driver says, else as their
/// models suggest.
bool has_peer_access(const Machine& machine, unsigned a, unsigned b);

/// Pinned host memory on its own NUMA node to a GPU, or back.
Bandwidth host_copy_bandwidth(const Machine& machine, unsigned gpu);

/// What these GPUs can together send to other machines, through the NICs of `assign_nics`.
Bandwidth network_bandwidth(const Machine& machine, const GpuSet& gpus);

/// What one-sided RDMA is expected to move between a GPU and other machines.
struct RdmaRates {
  /// By GPUDirect, and through pinned host memory. 0 if a NIC's distance or speed is not known.
  double direct = 0;
  double staged = 0;
  /// NUMA nodes count as sockets, unless they are known to be of one.
  bool crosses_sockets = false;
};

/// Through all of `nics` at once, which are equally far from the GPU.
RdmaRates rdma_rates(const Machine& machine, const Gpu& gpu, const std::vector<Nic>& nics);

/// The microseconds that a ring all-reduce takes before its size matters.
double all_reduce_latency(const Machine& machine, const GpuSet& gpus, unsigned nodes);

}  // namespace farspan::topology
