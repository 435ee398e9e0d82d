// A store's large values on the spill disk. Their entries and sums stay in RAM.

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "node/store/table.hpp"

namespace farspan::node {

Entry* StoreTable::entry_of(const Body& body) const {
  return body.is_orphan ? nullptr : index_.find(body.store, body.digest);
}

bool StoreTable::can_spill(Entry& entry) const {
  const Body* body = entry.body();
  if (!files_ || body == nullptr || body->is_spilled || site_.disk->is_hung()) return false;
  return round_up(body->size, files_->shelf_bytes()) <= room_.most_disk();
}

/// It leaves RAM either way, but only after the disk has given the same bytes back.
void StoreTable::spill(Lock& lock, Entry& entry) {
  Body& body = *entry.body();
  index_.move(entry, Standing::moving);
  ++body.users;
  // Since it was brought back, it has always had a user.
  bool is_saved = !body.disk.empty();
  if (!is_saved && make_disk_room(lock, round_up(body.size, codec::kBlockBytes))) {
    disk_arena_->take(body, body.disk, 0, body.size);
    const Stretches from = body.ram;
    const Stretches to = cut(body.disk, 0, body.size, files_->shelf_bytes());
    const RamShelves& shelves = *stores_[body.store]->shelves;
    lock.unlock();
    try {
      files_->write(to, [&](std::uint32_t offset, Buffer bytes) {
        for (const Stretch& part : cut(from, offset, bytes.size(), shelf_bytes_))
          std::memcpy(bytes.data() + (part.offset - offset), shelves.data(part.address),
                      part.bytes);
      });
      is_saved = true;
    } catch (const std::exception& error) {
      log::debug("cannot spill a value: {}", error.what());  // The disk has told of its problem.
    }
    lock.lock();
  }
  if (Entry* own = entry_of(body)) {
    body.is_spilled = is_saved;
    body.reads_from_disk = 0;
    is_saved ? index_.move(*own, Standing::spilled) : erase(*own);
  }
  end_use(body);
}

bool StoreTable::make_disk_room(Lock& lock, std::uint64_t bytes) {
  const std::uint64_t file_bytes = files_->shelf_bytes();
  while (disk_arena_->free_bytes() < bytes) {
    if (filed_bytes_ + file_bytes > room_.most_disk()) {
      Entry* victim = index_.oldest(Standing::spilled);
      for (const std::uint32_t now = tick(); victim != nullptr && victim->pinned_until > now;)
        victim = victim->newer;
      if (victim == nullptr || room_.most_disk() == 0) return false;
      index_.remember(*victim);
      erase(*victim);
      continue;
    }
    const std::size_t shelf = disk_arena_->claim();
    filed_bytes_ += file_bytes;
    note_holdings();
    lock.unlock();
    try {
      files_->add(shelf);
    } catch (const std::exception&) {
      lock.lock();
      disk_arena_->unclaim(shelf);
      filed_bytes_ -= file_bytes;
      return false;
    }
    lock.lock();
    disk_arena_->open(shelf);
  }
  return true;
}

/// An empty one, or if it `evicts`, the emptiest that nobody is using.
bool StoreTable::free_a_file(Lock& lock, bool evicts) {
  for (const std::size_t shelf : disk_arena_->emptiest()) {
    const std::set<Body*> tenants = disk_arena_->tenants(shelf);
    if (!evicts && !tenants.empty()) return false;
    if (std::any_of(tenants.begin(), tenants.end(),
                    [](const Body* body) { return body->users != 0; }))
      continue;
    disk_arena_->close(shelf);
    for (const Body* body : tenants) erase(*entry_of(*body));
    leaving_file_bytes_ += files_->shelf_bytes();
    lock.unlock();
    files_->remove(shelf);
    lock.lock();
    leaving_file_bytes_ -= files_->shelf_bytes();
    disk_arena_->unclaim(shelf);
    filed_bytes_ -= files_->shelf_bytes();
    return true;
  }
  return false;
}

void StoreTable::bring_back(const protocol::ValueRequest& request) {
  Lock lock(mutex_);
  Entry* entry = find(request);
  if (entry == nullptr || entry->standing != Standing::spilled || entry->body() == nullptr ||
      !entry->body()->ram.empty())
    return;
  Body& body = *entry->body();
  // One that would push out much of the rest is better read from where it is.
  if (body.size > room_.most_ram() / 8) return;
  Store& store = *stores_[body.store];
  index_.move(*entry, Standing::moving);
  ++body.users;
  try {
    if (make_room(lock, store, {.size = body.size, .bytes = body.size}, Wait::for_own_writes)) {
      store.arena.take(body, body.ram, 0, body.size);
      const Stretches from = cut(body.disk, 0, body.size, files_->shelf_bytes());
      const Stretches to = body.ram;
      lock.unlock();
      files_->read(from, [&](std::uint32_t offset, Buffer bytes) {
        for (const Stretch& part : cut(to, offset, bytes.size(), shelf_bytes_))
          std::memcpy(store.shelves->data(part.address), bytes.data() + (part.offset - offset),
                      part.bytes);
      });
      lock.lock();
      body.is_spilled = false;
    }
  } catch (const std::exception& error) {
    log::debug("cannot bring a value back from the disk: {}", error.what());
    if (!lock) lock.lock();
  }
  if (Entry* own = entry_of(body))
    index_.move(*own, body.is_spilled ? Standing::spilled : Standing::used);
  end_use(body);
}

}  // namespace farspan::node
