#include "cli/top_frame.hpp"

#include <algorithm>
#include <numeric>

namespace farspan::cli {
namespace {

std::uint64_t growth(std::uint64_t before, std::uint64_t after) {
  return after - std::min(before, after);
}

Traffic traffic_of(const NodeActivity& node, const std::string& tenant) {
  for (const TenantActivity& each : node.tenants) {
    if (each.name == tenant) return each.traffic;
  }
  return {};
}

}  // namespace

void Rates::add(const Traffic& before, const Traffic& after, double seconds) {
  const auto add_kind = [&](Traffic::Count Traffic::*kind, double& bytes) {
    bytes += static_cast<double>(growth((before.*kind).bytes, (after.*kind).bytes)) / seconds;
    requests +=
        static_cast<double>(growth((before.*kind).requests, (after.*kind).requests)) / seconds;
  };
  add_kind(&Traffic::reads, bytes_out);
  add_kind(&Traffic::gets, bytes_out);
  add_kind(&Traffic::writes, bytes_in);
  add_kind(&Traffic::puts, bytes_in);
  latencies.resize(std::max(latencies.size(), after.latencies.size()));
  for (std::size_t i = 0; i < after.latencies.size(); ++i)
    latencies[i] +=
        growth(i < before.latencies.size() ? before.latencies[i] : 0, after.latencies[i]);
}

std::optional<std::uint64_t> Rates::latency_us(double part) const {
  const std::uint64_t all = std::accumulate(latencies.begin(), latencies.end(), std::uint64_t{0});
  if (all == 0) return std::nullopt;
  std::uint64_t limit = 1;
  std::uint64_t within = 0;
  for (const std::uint64_t count : latencies) {
    within += count;
    if (static_cast<double>(within) >= part * static_cast<double>(all)) break;
    limit *= 2;
  }
  return limit;
}

TopFrame TopHistory::next(const Activity& activity, const std::optional<PoolStatus>& status) {
  TopFrame frame;
  std::map<std::uint64_t, NodeActivity> answers;
  for (const NodeActivity& now : activity.nodes) {
    TopFrame::Node& row = frame.nodes.emplace_back(TopFrame::Node{now});
    auto last = answers_.extract(now.id);
    if (!now.problem.empty()) {
      answers.insert(std::move(last));
      continue;
    }
    answers[now.id] = now;
    for (const TenantActivity& tenant : now.tenants) {
      frame.tenants[tenant.name].connections += tenant.connections;
      frame.tenants[tenant.name].store_bytes += tenant.store_bytes;
    }
    if (!last || last.mapped().uptime_us >= now.uptime_us) continue;
    const NodeActivity& before = last.mapped();
    const double seconds = static_cast<double>(now.uptime_us - before.uptime_us) / 1e6;
    row.rates = Rates{};
    row.rates->add(before.traffic, now.traffic, seconds);
    row.repair_rate = static_cast<double>(growth(before.repair_bytes, now.repair_bytes)) / seconds;
    for (const TenantActivity& tenant : now.tenants)
      frame.tenants[tenant.name].rates.add(traffic_of(before, tenant.name), tenant.traffic,
                                           seconds);
  }
  answers_ = std::move(answers);
  if (status) {
    frame.regions = status->regions;
    for (const TenantInfo& tenant : status->tenants) frame.tenants[tenant.name].info = tenant;
  }
  return frame;
}

}  // namespace farspan::cli
