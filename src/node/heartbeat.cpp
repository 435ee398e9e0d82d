#include "node/heartbeat.hpp"

#include <random>

#include "base/log.hpp"
#include "control/keys.hpp"
#include "control/stores.hpp"
#include "protocol/encoding.hpp"

namespace farspan::node {
namespace {

namespace key = control::key;

/// Enough for a client to find a live one, whatever has failed.
constexpr std::size_t kMaxOthers = 8;
/// Stores change all the time, so their figures wait this long unless they change by a 16th.
constexpr Duration kStoreFiguresAge = 5s;

}  // namespace

void Heartbeat::start(std::function<void()> on_lapse) {
  on_lapse_ = std::move(on_lapse);
  {
    const std::lock_guard lock(report_mutex_);
    describe();
    control::join(catalog_, self_, timeout_);
    reported_ = self_;
    is_member_ = true;
  }
  pulse_.start(
      [this] {
        catalog_.prolong(key::alive(id_));
        return period();
      },
      period() / 2);
  look_around();
  routine_.start(
      [this] {
        check_in();
        look_around();
        return period();
      },
      period() / 2);
}

bool Heartbeat::leave() {
  const std::lock_guard lock(report_mutex_);
  if (!std::exchange(is_member_, false)) return false;
  try {
    control::leave(catalog_, id_);
    return true;
  } catch (const Error& error) {
    log::warning("cannot tell the pool that this node is leaving: {}", error.what());
    return false;
  }
}

void Heartbeat::describe() {
  slabs_.describe(self_);
  protocol::NodeRecord stores;
  stores_.describe(stores);
  const auto [fewer, more] = std::minmax(stores.store_keys, self_.store_keys);
  if (more - fewer > more / 16 || Clock::now() - stores_described_at_ >= kStoreFiguresAge) {
    self_.store_keys = stores.store_keys;
    self_.store_bytes = stores.store_bytes;
    stores_described_at_ = Clock::now();
  }
  self_.under_pressure = is_under_pressure_;
  // In twentieths, since each change is a write to the catalog.
  const Duration age = Clock::now() - started_;
  self_.ramp_percent = age >= ramp_ ? 100 : 5 * static_cast<std::uint32_t>(20 * age / ramp_);
}

void Heartbeat::report() {
  const std::lock_guard lock(report_mutex_);
  describe();
  if (!is_member_ || reported_ == self_) return;
  reported_.reset();
  catalog_.commit({.puts = {{key::node(id_), encode(self_)}}});
  reported_ = self_;
}

void Heartbeat::try_report() {
  try {
    report();
  } catch (const Error& error) {
    log::debug("cannot report to the pool: {}", error.what());
  }
}

void Heartbeat::check_in() {
  if (catalog_.get(key::alive(id_))) return report();
  const std::lock_guard lock(report_mutex_);
  if (!is_member_) return;
  log::warning("the pool counted this node as down; it is back");
  describe();
  reported_.reset();
  // Before and after, since the commit may land although it fails.
  on_lapse_();
  control::enlist(catalog_, self_, timeout_);
  on_lapse_();
}

void Heartbeat::look_around() {
  const auto layouts = catalog_.get(key::kLayouts);
  std::optional<std::vector<protocol::NodeRef>> others;
  std::vector<protocol::Sighting> members;
  const std::uint64_t revision = catalog_.get(key::kMembers).value_or(control::Entry()).revision;
  News fresh = news();
  if (revision != listed_revision_ || fresh.is_pool_ending) {
    fresh.is_pool_ending = catalog_.get(key::kEnding).has_value();
  }
  if (Clock::now() >= next_listing_ || revision != listed_revision_) {
    const control::Roster roster(catalog_);
    listed_revision_ = revision;
    const control::Member* self = roster.find(id_);
    fresh.members = control::digest_members(roster) + revision;
    fresh.is_draining = self != nullptr && self->is_draining;
    others.emplace();
    for (const control::Member& member : roster.members()) {
      members.push_back({member.record.node, member.up});
      if (member.up && member.record.node.id != id_) others->push_back(member.record.node);
    }
    std::shuffle(others->begin(), others->end(), std::mt19937_64(id_));
    others->resize(std::min(others->size(), kMaxOthers));
    // Every node lists every other, so a large pool does it seldom.
    const std::size_t size = roster.members().size();
    next_listing_ = Clock::now() + std::max<Duration>(period() / 2, 1ms * size * size);
  }
  const std::lock_guard lock(news_mutex_);
  reached_at_ = Clock::now();
  layouts_ = layouts ? layouts->revision : 0;
  news_ = fresh;
  if (!others) return;
  others_ = std::move(*others);
  members_ = std::move(members);
}

Heartbeat::News Heartbeat::news() const {
  const std::lock_guard lock(news_mutex_);
  return news_;
}

bool Heartbeat::reaches_catalog() const {
  const std::lock_guard lock(news_mutex_);
  return Clock::now() - reached_at_ < period() + 1s;
}

std::vector<protocol::Sighting> Heartbeat::members() const {
  const std::lock_guard lock(news_mutex_);
  return members_;
}

void Heartbeat::tell(protocol::RegionReply& reply, bool with_others) const {
  reply.reaches_catalog = reaches_catalog();
  const std::lock_guard lock(news_mutex_);
  reply.layouts = layouts_;
  reply.members = news_.members;
  if (with_others) reply.others = others_;
}

}  // namespace farspan::node
