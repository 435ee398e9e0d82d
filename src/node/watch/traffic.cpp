#include "node/watch/traffic.hpp"

#include <algorithm>
#include <bit>

#include "base/units.hpp"

namespace farspan::node {

void Tally::note_latency(Duration latency) {
  const auto nanoseconds = static_cast<std::uint64_t>(std::max<Duration>(latency, 1ns) / 1ns);
  const std::size_t entry = std::bit_width(divide_up(nanoseconds, 1000) - 1);
  ++latencies_.at(std::min(entry, kLatencies - 1));
  latency_ns_ += nanoseconds;
}

Traffic Tally::read() const {
  const auto of = [this](Kind kind) {
    const Count& count = counts_.at(static_cast<std::size_t>(kind));
    return Traffic::Count{count.requests, count.bytes};
  };
  return {.reads = of(Kind::read),
          .writes = of(Kind::write),
          .gets = of(Kind::get),
          .puts = of(Kind::put),
          .latencies = std::vector<std::uint64_t>(latencies_.begin(), latencies_.end()),
          .latency_ns = latency_ns_};
}

void add_traffic(Traffic& sum, const Traffic& more) {
  for (const auto kind : {&Traffic::reads, &Traffic::writes, &Traffic::gets, &Traffic::puts}) {
    (sum.*kind).requests += (more.*kind).requests;
    (sum.*kind).bytes += (more.*kind).bytes;
  }
  sum.latencies.resize(std::max(sum.latencies.size(), more.latencies.size()));
  for (std::size_t i = 0; i < more.latencies.size(); ++i) sum.latencies[i] += more.latencies[i];
  sum.latency_ns += more.latency_ns;
}

Tally& TrafficBook::tally(const std::string& tenant, const transport::Loop& loop) {
  const std::lock_guard lock(mutex_);
  return tallies_[tenant][&loop];
}

Traffic TrafficBook::of(const std::string& tenant) const {
  Traffic sum{.latencies = std::vector<std::uint64_t>(Tally::kLatencies)};
  const std::lock_guard lock(mutex_);
  if (const auto found = tallies_.find(tenant); found != tallies_.end()) {
    for (const auto& [loop, tally] : found->second) add_traffic(sum, tally.read());
  }
  return sum;
}

}  // namespace farspan::node
