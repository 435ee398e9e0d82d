#pragma once

// Which RDMA devices should carry a GPU's transfers, and how. The method is in docs/topology.md.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "farspan/machine.hpp"

namespace farspan::topology {

/// How one GPU is best reached from a set of RDMA devices.
struct RailChoice {
  /// Those at the best distance, in the order given; all of them if the graph does not say.
  std::vector<std::string> nics{};
  Distance distance = Distance::unknown;
  /// The cost model expects clearly more through pinned host memory than directly.
  bool prefers_staging = false;
  /// One clause for the user, with the figures when staging is preferred.
  std::string reason{};
  /// Expected; 0 if unknown.
  double direct_gb_per_s = 0;
  double staged_gb_per_s = 0;
};

struct RailNic {
  /// As "mlx5_0".
  std::string name{};
  /// 0 stands for the speed in the graph.
  double gbit_per_s = 0;
};

/// By `bus_id`, as CUDA, NVML or the kernel write it; in a graph without bus ids (nvidia-smi's
/// matrix), by `index`. Null if the graph lacks it.
const Gpu* find_gpu(const Machine& machine, const std::string& bus_id, unsigned index);

/// A GPU or NIC that the graph lacks is no error.
RailChoice choose_rails(const Machine& machine, const std::string& bus_id, unsigned index,
                        const std::vector<RailNic>& nics);

struct Bar1 {
  std::uint64_t free_bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// The BAR1 bytes that are free and in all, by NVML; nothing if that cannot be read. Never throws.
/// Each call starts NVML, so it is not for the data path.
std::optional<Bar1> bar1_of(const std::string& bus_id);

}  // namespace farspan::topology
