#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "farspan/status.hpp"

namespace farspan {

/// What a node has served since it started. It cannot see reads through shared memory or by RDMA,
/// which only their clients count. A request moves 1 MiB at most.
struct Traffic {
  struct Count {
    std::uint64_t requests = 0;
    std::uint64_t bytes = 0;
  };

  /// Of regions, in whole blocks.
  Count reads{};
  Count writes{};
  /// Of stores. A miss has no bytes, nor has a get that the client reads by itself.
  Count gets{};
  Count puts{};
  /// How long the node took over a sample of these, the network aside. Entry i counts those that
  /// took up to 2^i microseconds and are in no earlier entry. The last has no limit.
  std::vector<std::uint64_t> latencies{};
  /// The sum of that sample.
  std::uint64_t latency_ns = 0;
};

/// One tenant on one node.
struct TenantActivity {
  std::string name{};
  Traffic traffic{};
  std::uint64_t connections = 0;
  std::uint64_t store_bytes = 0;
  std::uint64_t store_keys = 0;
};

struct NodeActivity {
  NodeInfo info{};
  /// Unless empty, why it gave no figures. Only `id`, and `address` and `up` of `info`, are set.
  std::string problem{};
  /// Counts of one id can be subtracted. A node that restarts has another.
  std::uint64_t id = 0;
  /// By the node's clock, when it read its counts.
  std::uint64_t uptime_us = 0;
  bool reaches_catalog = false;
  /// These two are of all tenants together.
  Traffic traffic{};
  std::uint64_t connections = 0;
  /// What it has rebuilt or taken over from other nodes, and the slabs that it has yet to finish.
  std::uint64_t repair_bytes = 0;
  std::uint64_t repair_slabs_waiting = 0;
  /// All of them for the administrator, and otherwise the caller's own.
  std::vector<TenantActivity> tenants{};
};

/// It needs no catalog. A node that has just joined may take a second to appear, and one that is
/// silent for a second has a `problem`.
struct Activity {
  /// Sorted by address.
  std::vector<NodeActivity> nodes{};
};

}  // namespace farspan
