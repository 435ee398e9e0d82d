#include "node/upkeep.hpp"

#include "control/keys.hpp"

namespace farspan::node {

namespace key = control::key;

void Upkeep::start() {
  routine_.start([this] {
    tidy();
    return 1s;
  });
}

void Upkeep::review(std::uint64_t region) {
  // Slabs first: each was in the catalog before it was here, so one that is missing has been
  // dropped.
  const auto held = slabs_.of_region(region);
  const auto record = ledger_.find(region).value_or(protocol::RegionRecord{});
  auto wanted = record.holdings();
  for (const auto& [id, holding] : wanted) {
    if (holding.node.id == self_ && holding.state != protocol::SlabRecord::State::current) {
      filler_.add(region, id, holding.priority);
    }
  }
  for (const auto& [id, slab] : held) {
    slab->share(record.sharing);
    slabs_.shrink(id, wanted[id].blocks);
  }
}

void Upkeep::review_later(std::uint64_t region) {
  const std::lock_guard lock(mutex_);
  to_review_.insert(region);
}

void Upkeep::review_all_later() {
  for (const std::uint64_t region : slabs_.regions()) review_later(region);
  routine_.wake();
}

void Upkeep::detach_later(std::uint64_t session, std::uint64_t generation) {
  const std::lock_guard lock(mutex_);
  to_detach_.emplace(session, generation);
  routine_.wake();
}

void Upkeep::tidy() {
  // Each item is taken out before it is handled, so one that is added again meanwhile is not lost.
  const auto work_off = [this](auto& items, auto handle) {
    std::unique_lock lock(mutex_);
    for (std::size_t count = items.size(); count > 0 && routine_.sleep_until({}); --count) {
      const auto item = items.extract(items.begin()).value();
      lock.unlock();
      try {
        handle(item);
      } catch (const Error&) {
        lock.lock();
        items.insert(item);
        throw;
      }
      lock.lock();
    }
  };
  work_off(to_detach_, [this](const auto& gone) { sessions_.detach(gone.first, gone.second); });
  work_off(to_review_, [this](std::uint64_t region) { review(region); });
  control::Catalog& catalog = ledger_.catalog();
  for (const control::Entry& entry : catalog.list(key::reviews(self_))) {
    if (!routine_.sleep_until({})) return;
    review(key::last_id(entry.key));
    catalog.commit({.conditions = {{entry.key, entry.revision}}, .erases = {entry.key}});
  }
}

}  // namespace farspan::node
