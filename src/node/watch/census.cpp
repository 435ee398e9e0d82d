#include "node/watch/census.hpp"

#include "control/keys.hpp"
#include "control/status.hpp"

namespace farspan::node {
namespace {

constexpr Duration kCensusTerm = 30s;
constexpr Duration kCensusPeriod = 5s;
/// Longer than any usual scrape interval.
constexpr Duration kWantedFor = 150s;
/// Counting takes this part of the time at most.
constexpr int kCensusRest = 50;

}  // namespace

Census::Census(std::uint64_t self, const control::Ledger& ledger) : self_(self), ledger_(ledger) {
  routine_.start([this] { return round(); }, kCensusPeriod);
}

std::optional<Census::Result> Census::latest() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (std::exchange(wanted_until_, now + kWantedFor) <= now) routine_.wake();
  return now < good_until_ ? result_ : std::nullopt;
}

Duration Census::round() {
  std::unique_lock lock(mutex_);
  if (Clock::now() >= wanted_until_) return 1h;
  std::optional<Result> result = result_;
  lock.unlock();
  if (!has_the_job()) {
    result.reset();
  } else if (const Clock::time_point started = Clock::now(); !result || started >= next_count_) {
    result = count();
    next_count_ = started + kCensusRest * (Clock::now() - started);
  }
  lock.lock();
  result_ = std::move(result);
  good_until_ = Clock::now() + kCensusTerm;
  return kCensusPeriod;
}

bool Census::has_the_job() {
  namespace key = control::key;
  control::Catalog& catalog = ledger_.catalog();
  const auto holder = catalog.get(key::kCensus);
  if (holder && key::last_id(holder->value) == self_) return catalog.renew(key::kCensus);
  if (holder && catalog.get(key::alive(key::last_id(holder->value)))) return false;
  return catalog.commit({.conditions = {{key::kCensus, holder ? holder->revision : 0}},
                         .puts = {{key::kCensus, key::id(self_), kCensusTerm / 1ms}}});
}

Census::Result Census::count() const {
  PoolStatus status = control::pool_status(ledger_, {protocol::Role::node}, true);
  Result result{.tenants = std::move(status.tenants)};
  for (const NodeInfo& node : status.nodes) ++(node.up ? result.nodes_up : result.nodes_down);
  for (const RegionInfo& region : status.regions) {
    result.healthy += region.health == Health::healthy ? 1 : 0;
    result.degraded += region.health == Health::degraded ? 1 : 0;
    result.lost += region.health == Health::lost ? 1 : 0;
    result.moving_slabs += region.moving_slabs;
  }
  return result;
}

}  // namespace farspan::node
