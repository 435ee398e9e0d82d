#include "tools/bench_io/paths.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::bench_io {
namespace {

/// Typical of a 4 KiB read through one switch, and of a copy or kernel that is started and awaited.
constexpr Duration kRdmaLatency = 3us;
constexpr Duration kGpuLatency = 10us;

Result run_once(Pool& pool, const Options& options, Duration duration) {
  Benchmark benchmark(pool, options);
  benchmark.prepare([](std::uint64_t /*bytes*/) {});
  return benchmark.run(duration);
}

void add_expectations(PathResult& result) {
  if (result.path.transport != Transport::rdma || !result.error.empty()) return;
  const auto speed_of = [&](bool only_near) {
    double sum = 0;
    for (const RailInfo& rail : result.path.rails) {
      const std::string adapter = rail.nic.substr(0, rail.nic.find(':'));
      const bool counts = !only_near || std::count(result.route->nics.begin(),
                                                   result.route->nics.end(), adapter) != 0;
      if (rail.up && counts) sum += rail.link_gb_per_s;
    }
    return sum;
  };
  double speed = result.route ? speed_of(true) : 0;
  if (speed == 0) speed = speed_of(false);
  if (result.route && result.route->expected_gb_per_s != 0) {
    speed = std::min(speed, result.route->expected_gb_per_s);
  }
  result.expected_gb_per_s = speed;
  result.expected_latency = kRdmaLatency + (result.route ? kGpuLatency : Duration());
}

}  // namespace

std::vector<Device> all_devices() {
  std::vector<Device> devices(1);
  try {
    for (int i = 0; i < cuda::device_count(); ++i) devices.emplace_back(fmt::format("cuda:{}", i));
  } catch (const Error& error) {
    log::debug("leaving out GPUs: {}", error.what());
  }
  return devices;
}

PathResult measure_path(Pool pool, const std::string& node, Device device, Duration duration,
                        std::uint64_t working_set) {
  PathResult result{node, device};
  try {
    Options options{
        .depth = 16, .working_set = working_set, .device = device, .placement = {.label = node}};
    const Result bulk = run_once(pool, options, duration);
    result.gb_per_s =
        static_cast<double>(bulk.operations * options.size) / to_seconds(bulk.elapsed) / 1e9;
    options.size = 4_KiB;
    options.depth = 1;
    options.working_set = 1_MiB;
    result.latency = run_once(pool, options, duration).p50;
  } catch (const Error& error) {
    result.error = error.what();
  }
  for (const Path& path : pool.paths()) result.path = path;
  for (const Route& route : pool.routes()) result.route = route;
  add_expectations(result);
  return result;
}

}  // namespace farspan::bench_io
