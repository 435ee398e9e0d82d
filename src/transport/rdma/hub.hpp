#pragma once

#include "transport/rdma/gate.hpp"
#include "transport/rdma/queue_pair.hpp"

namespace farspan::transport::rdma {

/// What the RDMA links of one loop share. It outlives them. All calls are made on the loop.
struct Hub {
  struct Options {
    /// The most bytes on their way to this loop.
    std::size_t window_bytes = 0;
    std::uint8_t traffic_class = 0;
    std::uint8_t service_level = 0;
    /// For `pair_nics`.
    std::uint64_t seed = 0;
  };

  Hub(Loop& own_loop, Fabric& own_fabric, RateCap& cap, const Options& own_options)
      : loop(own_loop),
        fabric(own_fabric),
        options(own_options),
        bounce(fabric),
        completions(loop, fabric),
        gate(loop, options.window_bytes, cap) {}

  Loop& loop;
  Fabric& fabric;
  const Options options;
  Bounce bounce;
  Completions completions;
  Gate gate;
};

}  // namespace farspan::transport::rdma
