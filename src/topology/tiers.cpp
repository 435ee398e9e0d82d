#include "topology/tiers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "topology/graph.hpp"
#include "topology/rails.hpp"
#include "topology/words.hpp"

namespace farspan::topology {
namespace {

enum class Circle { nvlink_domain, other_gpu, host, cxl };

struct Standing {
  Circle circle = Circle::host;
  /// Within the circle, lowest first.
  double cost = 0;
  std::string reason{};
};

Standing standing_of_gpu(const Machine& machine, const Spot& origin, const Spot& spot) {
  const Gpu* own = origin.gpu ? find_gpu(machine, origin.bus_id, *origin.gpu) : nullptr;
  const Gpu* peer = find_gpu(machine, spot.bus_id, *spot.gpu);
  if (own == nullptr || peer == nullptr || own == peer || !knows_links(machine)) {
    return {Circle::other_gpu, 0, "a peer GPU, whose link the machine graph does not show"};
  }
  const std::vector<GpuSet> domains = nvlink_domains(machine);
  const bool shares_domain = std::any_of(domains.begin(), domains.end(), [&](const GpuSet& domain) {
    return std::count(domain.begin(), domain.end(), own->index) != 0 &&
           std::count(domain.begin(), domain.end(), peer->index) != 0;
  });
  const double rate = copy_bandwidth(machine, peer->index, own->index).expected;
  return {shares_domain ? Circle::nvlink_domain : Circle::other_gpu, -rate,
          fmt::format("a peer GPU {} the NVLink domain, with about {} GB/s",
                      shares_domain ? "in" : "outside", format_rate(rate))};
}

Standing standing_of_memory(const Machine& machine, const Spot& origin,
                            std::optional<unsigned> id) {
  if (!id) return {Circle::host, 0, "host memory"};
  const NumaNode* node = find_numa_node(machine, *id);
  const NumaNode* own = origin.numa_node ? find_numa_node(machine, *origin.numa_node) : nullptr;
  const bool is_cxl = node != nullptr && node->memory_only;
  const Circle circle = is_cxl ? Circle::cxl : Circle::host;
  const std::string what = is_cxl ? "memory without CPUs" : "host memory";
  if (id == origin.numa_node) return {circle, 0, what + " on the device's NUMA node"};
  if (node == nullptr || own == nullptr || !node->socket || !own->socket) return {circle, 2, what};
  if (node->socket == own->socket) return {circle, 1, what + " on the device's socket"};
  return {circle, 3, what + " on another socket"};
}

}  // namespace

std::vector<RankedSpot> rank_tiers(const Machine& machine, const Spot& origin,
                                   const std::vector<Spot>& spots) {
  std::vector<Standing> standings;
  std::vector<RankedSpot> ranked;
  for (const Spot& spot : spots) {
    standings.push_back(spot.gpu ? standing_of_gpu(machine, origin, spot)
                                 : standing_of_memory(machine, origin, spot.numa_node));
    ranked.push_back({ranked.size(), standings.back().reason});
  }
  const auto key = [&](const RankedSpot& spot) {
    return std::tuple(standings[spot.index].circle, standings[spot.index].cost, spot.index);
  };
  std::sort(ranked.begin(), ranked.end(),
            [&](const auto& a, const auto& b) { return key(a) < key(b); });
  return ranked;
}

std::optional<unsigned> nearest_cxl_node(const Machine& machine, const Spot& origin) {
  std::vector<Spot> spots;
  for (const NumaNode& node : machine.numa_nodes) {
    if (node.memory_only && node.memory_bytes != 0) spots.push_back({.numa_node = node.id});
  }
  if (spots.empty()) return std::nullopt;
  return spots[rank_tiers(machine, origin, spots).front().index].numa_node;
}

}  // namespace farspan::topology
