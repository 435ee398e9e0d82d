#include "paging/tiers.hpp"

#include <sched.h>

#include <numeric>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "topology/numa.hpp"
#include "topology/tiers.hpp"
#include "topology/words.hpp"

namespace farspan::paging {
namespace {

using topology::Spot;

Spot spot_of(Device device) {
  const device::Backend& backend = device::backend(device);
  if (!device.is_host()) return {device.ordinal(), backend.bus_id(), backend.numa_node()};
  unsigned node = 0;
  const bool has_choice = topology::memory_nodes().size() > 1 && getcpu(nullptr, &node) == 0;
  return {.numa_node = has_choice ? std::optional(node) : std::nullopt};
}

Spot find_spot(std::string_view where, const Spot& origin, client::Gateways& gateways) {
  const std::string word = lowercase(trim(where));
  if (word == "host" || word == "cpu") return {.numa_node = origin.numa_node};
  if (word.starts_with("cuda")) {
    const Device peer(word);
    if (!origin.gpu)
      fail(ErrorCode::invalid_argument, "only a cache on a GPU can step down to another GPU");
    if (origin.gpu == peer.ordinal())
      fail(ErrorCode::invalid_argument, "it is the cache's own device; raise the budget instead");
    return spot_of(peer);
  }
  if (word == "cxl") {
    const auto node = topology::nearest_cxl_node(gateways.machine(), origin);
    if (!node)
      fail(ErrorCode::unsupported,
           "this machine shows no NUMA node without CPUs; see `farspan topo`");
    return {.numa_node = node};
  }
  const auto node = word.starts_with("numa:") ? parse_unsigned(word.substr(5)) : std::nullopt;
  if (!node) fail(ErrorCode::invalid_argument, "use cuda:N, host, numa:N or cxl");
  const std::vector<unsigned> nodes = topology::memory_nodes();
  if (std::count(nodes.begin(), nodes.end(), *node) == 0) {
    fail(ErrorCode::invalid_argument, "the NUMA nodes with memory are {}",
         nodes.empty() ? "none" : topology::format_ranges(nodes));
  }
  return {.numa_node = node};
}

std::string name_of(const Spot& spot) {
  if (spot.gpu) return fmt::format("cuda:{}", *spot.gpu);
  return spot.numa_node ? fmt::format("numa:{}", *spot.numa_node) : "host";
}

std::unique_ptr<device::Memory> allocate_at(const Spot& spot, std::size_t size,
                                            device::Backend& backend) {
  if (spot.gpu) return backend.allocate_on_peer(name_of(spot), size);
  // Beyond what its node has, the kernel would take the memory from another.
  const std::uint64_t there =
      std::min(memory_limits().available_bytes,
               spot.numa_node ? topology::node_bytes(*spot.numa_node) : UINT64_MAX);
  if (size > there) fail(ErrorCode::no_space, "only {} are to be had there", format_size(there));
  return backend.allocate_pinned(size, spot.numa_node);
}

}  // namespace

Tiers::Tiers(Device device, const std::vector<Tier>& wanted, std::size_t page_bytes,
             client::Gateways& gateways)
    : device_(device), page_bytes_(page_bytes), conveyor_(device::backend(device), page_bytes) {
  const auto naming = [](const Tier& tier) {
    return [&tier] {
      return fmt::format("the tier {} ({})", quote(tier.where), format_size(tier.budget));
    };
  };
  const Spot origin = spot_of(device);
  std::vector<Spot> spots;
  for (const Tier& tier : wanted) {
    with_context(naming(tier), [&] {
      const Spot spot = find_spot(tier.where, origin, gateways);
      if (tier.budget < page_bytes || tier.budget / page_bytes > INT32_MAX) {
        fail(ErrorCode::invalid_argument, "its budget must hold from 1 to {} pages of {}",
             INT32_MAX, format_size(page_bytes));
      }
      const auto is_same = [&](const Spot& other) { return name_of(other) == name_of(spot); };
      if (std::any_of(spots.begin(), spots.end(), is_same))
        fail(ErrorCode::invalid_argument, "{} is given twice", name_of(spot));
      spots.push_back(spot);
    });
  }
  for (const auto& entry : topology::rank_tiers(gateways.machine(), origin, spots)) {
    const std::size_t index = entry.index;
    const Spot& spot = spots[index];
    const std::uint64_t slots = wanted[index].budget / page_bytes;
    auto memory = with_context(naming(wanted[index]), [&] {
      return allocate_at(spot, slots * page_bytes, device::backend(device));
    });
    Level& level = levels_.emplace_back(slots);
    level.stats = {.where = name_of(spot), .reason = entry.reason, .budget = wanted[index].budget};
    if (spot.gpu) level.device = level.stats.where;
    level.memory = std::move(memory);
    std::iota(level.spare.rbegin(), level.spare.rend(), 0);
    log::info("tier {} of a cache on {} is {}: {}", levels_.size(), device.name(),
              level.stats.where, level.stats.reason);
  }
}

Conveyor::Ticket Tiers::step_down(Page page, std::byte* frame) {
  return conveyor_.is_broken() || places_.contains(page) ? 0 : put(0, page, {device_, frame});
}

Conveyor::Ticket Tiers::put(std::size_t depth, Page page, Conveyor::Place from) {
  Level& level = levels_[depth];
  if (level.spare.empty()) {
    level.eviction.rank([&](Slot slot) {
      const Page victim = level.pages[slot];
      drop(victim);
      if (depth + 1 < levels_.size()) put(depth + 1, victim, place(level, slot));
      return false;
    });
  }
  const Slot slot = level.spare.back();
  level.spare.pop_back();
  level.pages[slot] = page;
  level.eviction.admit(slot, page);
  places_[page] = {depth, slot};
  return conveyor_.copy(place(level, slot), from);
}

Conveyor::Ticket Tiers::bring_up(Page page, std::byte* frame, bool keeps_copy) {
  const auto [depth, slot] = places_.at(page);
  Level& level = levels_[depth];
  ++level.stats.hits;
  keeps_copy ? level.eviction.touch(slot) : drop(page);
  return conveyor_.copy({device_, frame}, place(level, slot));
}

void Tiers::drop(Page page) {
  const auto held = places_.extract(page);
  if (!held) return;
  const auto [depth, slot] = held.mapped();
  levels_[depth].eviction.forget(slot);
  levels_[depth].spare.push_back(slot);
}

void Tiers::drop_all() {
  while (!places_.empty()) drop(places_.begin()->first);
}

std::vector<TierStats> Tiers::stats() const {
  std::vector<TierStats> all;
  for (const Level& level : levels_) {
    all.push_back(level.stats);
    if (!conveyor_.is_broken())
      all.back().used_bytes = (level.pages.size() - level.spare.size()) * page_bytes_;
  }
  return all;
}

}  // namespace farspan::paging
