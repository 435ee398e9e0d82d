#include "node/spiller.hpp"

#include "base/log.hpp"
#include "base/system.hpp"
#include "control/placement.hpp"

namespace farspan::node {
namespace {

constexpr Duration kSpillPeriod = 200ms;
constexpr Duration kFailedMovePause = 5s;
constexpr Duration kDiskRetryPause = 1s;
/// Clients tell once a second what they have read one-sidedly, so a shorter silence means nothing.
constexpr Duration kLeastIdle = 2500ms;
/// Demand that has not made a slab hot within this time is forgotten.
constexpr Duration kDemandWindow = 60s;
/// How many times its size a slab must have cost the disk to be hot.
constexpr std::uint64_t kHotTimes = 2;

}  // namespace

void Spiller::start() {
  if (slabs_.disk() == nullptr) return;
  routine_.start([this] { return round() ? Duration{} : kSpillPeriod; }, kFailedMovePause);
}

Spiller::Candidates Spiller::list(bool on_disk) const {
  Candidates found;
  for (const std::uint64_t id : slabs_.ids()) {
    const auto slab = slabs_.find(id);
    if (!slab || slab->is_spilled() != on_disk) continue;
    found.push_back(
        {id, slab, control::slab_cost(slab->blocks()), slab->demand(), slab->used_at()});
  }
  std::sort(found.begin(), found.end(), [&](const Candidate& a, const Candidate& b) {
    return on_disk ? a.demand > b.demand : a.used_at < b.used_at;
  });
  return found;
}

bool Spiller::round() {
  const std::lock_guard lock(mutex_);
  const Candidates spilled = list(true);
  for (const Candidate& each : spilled) each.slab->sweep();
  nurse_disk(spilled);
  const bool is_disk_well = slabs_.disk()->problem().empty();
  const Candidates in_ram = list(false);
  for (const Candidate& each : spilled) {
    // From a disk in trouble, whatever fits is brought to safety.
    if (each.demand == 0 && is_disk_well) break;
    if (promote(each, in_ram, is_disk_well)) return true;
    const bool is_over = each.demand > kHotTimes * each.cost ||
                         Clock::now() - each.slab->demand_since() > kDemandWindow;
    if (is_over) each.slab->forget_demand();
  }
  return false;
}

void Spiller::nurse_disk(const Candidates& spilled) {
  const Clock::time_point now = Clock::now();
  if (slabs_.disk()->problem().empty() && !slabs_.disk()->has_strays()) {
    next_try_ = now + kDiskRetryPause;
  } else if (now >= next_try_) {
    for (const Candidate& each : spilled) each.slab->flush_strays();
    slabs_.disk()->try_again();
    next_try_ = Clock::now() + kDiskRetryPause;
  }
}

bool Spiller::promote(const Candidate& wanted, const Candidates& in_ram, bool is_disk_well) {
  const std::uint64_t free = slabs_.free_ram();
  const bool may_displace = is_disk_well && wanted.demand > kHotTimes * wanted.cost;
  const Clock::time_point idle_since =
      std::min(wanted.slab->demand_since(), Clock::now() - kLeastIdle);
  std::uint64_t freed = 0;
  auto last = in_ram.begin();
  for (; free + freed < wanted.cost; freed += last++->cost) {
    if (!may_displace || last == in_ram.end() || last->used_at >= idle_since) return false;
  }
  const std::uint64_t spare = std::max(2 * headroom_, overhead(wanted.cost) / 2);
  if (memory_limits(root_).available_bytes + freed < wanted.cost + spare) return false;
  for (auto victim = in_ram.begin(); victim != last; ++victim) {
    if (!slabs_.spill(victim->id)) return false;
  }
  return slabs_.bring_back(wanted.id);
}

std::uint64_t Spiller::relieve(std::uint64_t bytes) {
  if (slabs_.disk() == nullptr) return 0;
  const std::lock_guard lock(mutex_);
  std::uint64_t freed = 0;
  try {
    for (const Candidate& each : list(false)) {
      if (freed >= bytes) break;
      if (each.cost <= slabs_.free_disk() && slabs_.spill(each.id)) freed += each.cost;
    }
  } catch (const Error& error) {
    log::debug("cannot spill: {}", error.what());  // The disk has told of its problem.
  }
  return freed;
}

}  // namespace farspan::node
