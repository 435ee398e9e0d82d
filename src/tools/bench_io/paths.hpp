#pragma once

#include "tools/bench_io/bench_io.hpp"

namespace farspan::bench_io {

/// The way from one node to one device, as it was chosen and as it performs.
struct PathResult {
  std::string node{};
  Device device{};
  /// Why it could not be measured. The rest is then as far as it is known.
  std::string error{};
  Path path{};
  /// Nothing for the host.
  std::optional<Route> route{};
  /// Of reads of 1 MiB, several at once, and of single ones of 4 KiB.
  double gb_per_s = 0;
  Duration latency{};
  /// Of real hardware, by the ports' speeds and the machine graph. 0 if they do not say.
  double expected_gb_per_s = 0;
  Duration expected_latency{};
};

/// The host, and each GPU that the driver shows.
std::vector<Device> all_devices();

/// `pool` is a connection that has moved nothing yet. Each of the two measurements takes
/// `duration`. An empty `node` stands for the pool's only one.
PathResult measure_path(Pool pool, const std::string& node, Device device, Duration duration,
                        std::uint64_t working_set);

}  // namespace farspan::bench_io
