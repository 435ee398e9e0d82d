#include "client/registry.hpp"

#include "base/log.hpp"
#include "base/units.hpp"

namespace farspan::client {
namespace {

std::uintptr_t start_of(ConstBuffer buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data());
}

}  // namespace

bool Enrolled::is_stale() const {
  if (!keys) return false;
  if (is_known_stale.load(std::memory_order_relaxed)) return true;
  if (!keys->is_stale() &&
      (backend == nullptr || backend->allocation_id(buffer.data()) == allocation)) {
    return false;
  }
  if (!is_known_stale.exchange(true)) {
    log::warning("the {} at {:#x} was freed while it was registered; transfers there use staging",
                 format_size(buffer.size()), start_of(buffer));
  }
  return true;
}

void Registry::add(Entry entry) {
  const std::lock_guard lock(mutex_);
  largest_ = std::max(largest_, entry->buffer.size());
  const std::uintptr_t start = start_of(entry->buffer);
  entries_.emplace(start, std::move(entry));
  is_empty_ = false;
}

void Registry::remove(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  auto at = entries_.lower_bound(start_of(entry->buffer));
  while (at->second != entry) ++at;
  entries_.erase(at);
  is_empty_ = entries_.empty();
  if (is_empty_) largest_ = 0;
}

Registry::Entry Registry::find(ConstBuffer part, const device::Backend* backend) const {
  if (is_empty_.load(std::memory_order_relaxed)) return nullptr;
  const std::shared_lock lock(mutex_);
  Entry refused;
  for (auto at = std::make_reverse_iterator(entries_.upper_bound(start_of(part)));
       at != entries_.rend() && start_of(part) - at->first < largest_; ++at) {
    const Enrolled& entry = *at->second;
    if (entry.backend != backend || !entry.covers(part) || entry.is_stale()) continue;
    if (entry.keys) return at->second;
    refused = at->second;
  }
  return refused;
}

}  // namespace farspan::client
