// What a node asks of its stores, beside their requests.

#include "node/store/table.hpp"

namespace farspan::node {

using protocol::ValueRequest;

std::vector<std::uint64_t> StoreTable::store_ids() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::uint64_t> ids;
  ids.reserve(numbers_.size());
  for (const auto& [id, number] : numbers_) ids.push_back(id);
  return ids;
}

void StoreTable::drop_store(std::uint64_t id) {
  constexpr std::size_t kBucketsPerTurn = 1024;
  Lock lock(mutex_);
  const auto known = numbers_.find(id);
  if (known == numbers_.end()) return;
  const std::uint32_t number = known->second;
  Store& store = *stores_[number];
  store.is_dropped = true;
  for (auto each = uploads_.begin(); each != uploads_.end();) {
    if (const auto upload = each++; upload->second.body->store == number) abandon(upload);
  }
  std::size_t cursor = 0;
  do {
    std::vector<codec::KeyDigest> own;
    cursor = index_.walk(cursor, kBucketsPerTurn, [&](const Entry& entry) {
      if (entry.store == number) own.push_back(entry.digest);
    });
    for (const codec::KeyDigest& digest : own) erase(*index_.find(number, digest));
    if (cursor != 0) changed_.wait_for(lock, 1us);
  } while (cursor != 0);
  while (free_a_shelf(lock, Spare::any, &store)) {
  }
  // What is still in use goes the next time.
  if (store.holds != 0 || store.arena.free_bytes() != 0) return;
  numbers_.erase(id);
  stores_[number].reset();
}

std::vector<ValueRequest> StoreTable::coldest(std::size_t count) {
  const std::lock_guard lock(mutex_);
  const std::uint32_t now = tick();
  std::vector<ValueRequest> puts;
  for (const Standing standing :
       {Standing::spilled, Standing::fresh, Standing::used, Standing::hot, Standing::pinned}) {
    for (const Entry* entry = index_.oldest(standing); entry != nullptr && puts.size() < count;
         entry = entry->newer) {
      const Duration pin = kTick * (std::max(entry->pinned_until, now) - now);
      puts.push_back({.store = stores_[entry->store]->id,
                      .digest = entry->digest,
                      .stamp = entry->stamp,
                      .size = entry->size,
                      .pin_ms = static_cast<std::uint32_t>(pin / 1ms),
                      .flags = ValueRequest::kHandsOver,
                      .standing = static_cast<std::uint8_t>(
                          standing <= Standing::hot ? standing : Standing::fresh)});
    }
  }
  return puts;
}

bool StoreTable::is_empty() const {
  const std::lock_guard lock(mutex_);
  return index_.size() == 0;
}

void StoreTable::describe(protocol::NodeRecord& record) const {
  const std::lock_guard lock(mutex_);
  record.store_keys = index_.size();
  record.store_bytes = ram_bytes() + filed_bytes_;
}

}  // namespace farspan::node
