#include "node/shedder.hpp"

#include "base/log.hpp"
#include "base/system.hpp"
#include "control/moves.hpp"

namespace farspan::node {
namespace {

using protocol::RegionRecord;

constexpr Duration kPeriod = 500ms;
constexpr Duration kCoolingPeriod = 10s;

}  // namespace

/// By default never so much that merely lending `--memory` counts as pressure.
std::uint64_t headroom_of(const NodeSettings& settings) {
  if (settings.headroom) return *settings.headroom;
  const MemoryLimits limits = memory_limits(settings.system_root);
  const std::uint64_t ceiling = limits.cgroup_bytes.value_or(limits.machine_bytes);
  const std::uint64_t slack =
      ceiling -
      std::min(ceiling, *settings.memory + overhead(*settings.memory) + spill_overhead(settings));
  return std::min({ceiling / 32, 1_GiB, slack / 2});
}

void Shedder::start() {
  if (headroom_ == 0) return;
  routine_.start([this] {
    round();
    return kPeriod;
  });
}

void Shedder::round() {
  if (Clock::now() - cooled_at_ >= kCoolingPeriod) {
    cooled_at_ = Clock::now();
    for (const std::uint64_t id : slabs_.ids()) {
      if (const auto slab = slabs_.find(id)) slab->cool();
    }
  }
  std::uint64_t available = memory_limits(root_).available_bytes;
  if (available < headroom_) available += stores_.relieve(2 * headroom_ - available);
  // Slabs are taken again only well above the mark, or they would go back and forth.
  const bool was_under_pressure = is_under_pressure_;
  is_under_pressure_ = available / (was_under_pressure ? 2 : 1) < headroom_;
  if (is_under_pressure_ != was_under_pressure) {
    is_stuck_ = false;
    is_under_pressure_
        ? log::warning(
              "only {} of memory is available here, and the headroom is {}; moving slabs away",
              format_size(available), format_size(headroom_))
        : log::info("{} of memory is available again", format_size(available));
    heartbeat_.set_pressure(is_under_pressure_);
  }
  if (is_under_pressure_ || was_under_pressure) heartbeat_.report();
  if (available >= headroom_) return;
  const std::uint64_t freed = spiller_.relieve(headroom_ - available);
  if (available + freed < headroom_) shed(headroom_ - available - freed);
}

void Shedder::shed(std::uint64_t bytes) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>> coldest_first;
  for (const std::uint64_t id : slabs_.ids()) {
    if (const auto slab = slabs_.find(id); slab && !slab->is_spilled())
      coldest_first.emplace_back(slab->heat(), id, slab->region());
  }
  std::sort(coldest_first.begin(), coldest_first.end());
  const control::Roster roster(ledger_.catalog());
  control::Placer placer(roster, random_id());
  // Those that are on their way out count first, whatever their heat is by now.
  const auto earlier = std::exchange(on_their_way_, {});
  std::stable_partition(coldest_first.begin(), coldest_first.end(),
                        [&](const auto& entry) { return earlier.contains(std::get<1>(entry)); });

  std::uint64_t leaving = 0;
  for (const auto& [heat, id, region] : coldest_first) {
    if (leaving >= bytes || !routine_.sleep_until({})) return;
    std::uint64_t size = 0;
    ledger_.amend(region, [&, id = id](RegionRecord& record) {
      size = 0;
      for (protocol::Column& column : record.columns()) {
        const protocol::SlabRecord* slab = column.find(id);
        if (slab == nullptr || !slab->is_current()) continue;
        const std::uint32_t piece = slab->piece;
        if (column.coming(piece) == nullptr) {
          const auto node = placer.replace(record, column, piece);
          if (!node) return;
          plan_slab(record, column, piece, *node, control::Urgency::shed);
        }
        size = control::slab_cost(column.blocks);
      }
    });
    if (size != 0) on_their_way_.insert(id);
    leaving += size;
  }
  if (leaving < bytes && leaving < slabs_.used_ram() && !std::exchange(is_stuck_, true)) {
    log::warning("no other node can take this node's slabs; they stay");
  }
}

}  // namespace farspan::node
