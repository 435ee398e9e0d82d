#pragma once

// In which order a device's evicted pages should step down through the memory around it.

#include <optional>
#include <string>
#include <vector>

#include "farspan/machine.hpp"

namespace farspan::topology {

/// A GPU, or host memory.
struct Spot {
  /// A GPU is found by `find_gpu`.
  std::optional<unsigned> gpu{};
  std::string bus_id{};
  /// Of host memory: where the system likes, if empty. Of a GPU: where it is attached.
  std::optional<unsigned> numa_node{};
};

struct RankedSpot {
  /// Its place in the list that was given.
  std::size_t index = 0;
  std::string reason{};
};

/// GPUs in the NVLink domain of `origin`, then other GPUs, each by the expected speed of a copy;
/// then host memory by its distance; then memory without CPUs. Equals keep their order.
std::vector<RankedSpot> rank_tiers(const Machine& machine, const Spot& origin,
                                   const std::vector<Spot>& spots);

/// The nearest NUMA node that has no CPUs, as CXL memory appears.
std::optional<unsigned> nearest_cxl_node(const Machine& machine, const Spot& origin);

}  // namespace farspan::topology
