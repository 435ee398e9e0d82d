// How a node's stores come by their RAM, and give it up.

#include <malloc.h>

#include <cstring>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "node/store/table.hpp"

namespace farspan::node {
namespace {

/// The machine is asked again after this much growth, and after this long if it had nothing to
/// give.
constexpr std::uint64_t kGrowthPerAsking = 64_MiB;
constexpr Duration kAskingPause = 100ms;
/// A put has broken off after this long without a part, or after that long if its room is needed.
constexpr Duration kUploadLife = 30s;
constexpr Duration kCrowdedUploadLife = 1s;
/// How long a put waits for room that other threads are about to free.
constexpr Duration kLongestWait = 200ms;
constexpr Duration kLongestDiskWait = 5s;
/// Of a long task, between two chances for requests to have the lock.
constexpr unsigned kStepsPerTurn = 256;

[[noreturn]] void fail_crowded() {
  fail(ErrorCode::busy, "its room is taken by other values that are being put");
}

/// Counts in a total while it exists.
class Awaiting {
 public:
  Awaiting(std::uint64_t& total, std::uint64_t bytes) : total_(total), bytes_(bytes) {
    total_ += bytes_;
  }
  Awaiting(const Awaiting&) = delete;
  Awaiting& operator=(const Awaiting&) = delete;
  ~Awaiting() { total_ -= bytes_; }

 private:
  std::uint64_t& total_;
  const std::uint64_t bytes_;
};

}  // namespace

std::uint64_t StoreTable::ram_bytes() const {
  if (numbers_.empty() && shelved_bytes_ == 0) return 0;
  std::uint64_t bytes = index_.bytes() + shelved_bytes_ + body_bytes_;
  for (const auto& store : stores_) bytes += store ? store->arena.overhead() : 0;
  return bytes + (disk_arena_ ? disk_arena_->overhead() : 0);
}

bool StoreTable::fits(std::uint64_t bytes) {
  const std::uint64_t used = ram_bytes();
  if (!room_.claim(used, bytes, filed_bytes_)) return false;
  if (used + bytes > ceiling_ && Clock::now() >= ask_machine_at_) {
    const std::uint64_t available = memory_limits(root_).available_bytes;
    const std::uint64_t spare = available - std::min(available, reserve_bytes_);
    if (spare != 0) ceiling_ = used + std::min(spare, kGrowthPerAsking);
    if (spare < kGrowthPerAsking) ask_machine_at_ = Clock::now() + kAskingPause;
  }
  return used + bytes <= ceiling_;
}

/// Values that all came at once could fill the node before any of them was whole.
void StoreTable::admit(const protocol::ValueRequest& put) {
  if (put.bytes == put.size || put.bytes == 0 || uploads_.contains({put.digest, put.stamp})) return;
  const auto is_crowded = [&] {
    std::uint64_t coming = 0;
    for (const auto& [key, upload] : uploads_) coming += upload.body->size;
    return coming != 0 && coming + put.size > room_.most_ram() / 2;
  };
  if (is_crowded() && (!abandon_uploads(kCrowdedUploadLife) || is_crowded())) fail_crowded();
}

bool StoreTable::make_room(Lock& lock, Store& store, const protocol::ValueRequest& put, Wait wait) {
  const bool has_body = Entry::has_body(put.size);
  const std::uint64_t needed = has_body ? round_up(put.bytes, codec::kBlockBytes) : 0;
  // The books waver, and must not cost a shelf each time that they grow.
  const std::uint64_t slack = shelf_bytes_ / 8;
  if (has_body && round_up(put.size + put.size / 256, shelf_bytes_) + slack > room_.most_ram()) {
    fail(ErrorCode::no_space, "{}, too little for a value of {}", room_.describe_limit(),
         format_size(put.size));
  }
  const Awaiting awaiting(store.awaited_bytes, needed);
  for (std::optional<Clock::time_point> limit;;) {
    if (store.is_dropped) fail(ErrorCode::lost, "the store has been removed");
    const bool lacks_shelf = store.arena.free_bytes() < needed;
    const std::uint64_t more = lacks_shelf ? shelf_bytes_ + slack : index_.growth(put.size);
    if (fits(more)) {
      if (!lacks_shelf) return true;
      add_shelf(lock, store);
      continue;
    }
    if (free_a_shelf(lock, Spare::beyond_awaited)) continue;
    Step step = Step::stuck;
    if (StoreTable* richer = room_.find_richer(more + shelf_bytes_)) {
      lock.unlock();
      step = richer->cede(wait);
      lock.lock();
    }
    if (step == Step::stuck) step = evict(lock, wait);
    if (step == Step::needs_disk) return false;
    if (step == Step::made || abandon_uploads(kCrowdedUploadLife)) continue;
    const bool is_spilling = index_.oldest(Standing::moving) != nullptr;
    if (is_spilling && wait != Wait::for_disk) return false;
    if (!limit) limit = Clock::now() + (is_spilling ? kLongestDiskWait : kLongestWait);
    if ((!is_spilling && shelves_in_flux_ == 0) ||
        changed_.wait_until(lock, *limit) == std::cv_status::timeout) {
      if (wait != Wait::for_own_writes && uploads_.size() > uploads_.count({put.digest, put.stamp}))
        fail_crowded();
      if (room_.claim(ram_bytes(), shelf_bytes_ + slack, filed_bytes_))
        fail(ErrorCode::no_space, "its machine is short of memory");
      fail(ErrorCode::no_space, "it is full: {}, and that is pinned or other tenants' share",
           room_.describe_limit());
    }
  }
}

void StoreTable::add_shelf(Lock& lock, Store& store) {
  if (!store.shelves)
    store.shelves =
        std::make_shared<RamShelves>(shelf_bytes_, slabs_.memory() / shelf_bytes_, site_, tenant_);
  const std::size_t shelf = store.arena.claim();
  shelved_bytes_ += shelf_bytes_;
  ++shelves_in_flux_;
  lock.unlock();
  std::optional<Error> failure;
  try {
    store.shelves->add(shelf);
  } catch (const std::exception&) {
    failure = current_error();
  }
  lock.lock();
  --shelves_in_flux_;
  changed_.notify_all();
  if (!failure) return store.arena.open(shelf);
  store.arena.unclaim(shelf);
  shelved_bytes_ -= shelf_bytes_;
  throw Error(*failure);
}

/// Of any store that has room elsewhere for all that is on one, unless `only` is given.
bool StoreTable::free_a_shelf(Lock& lock, Spare spare, const Store* only) {
  for (const auto& each : stores_) {
    if (!each || (only != nullptr && each.get() != only)) continue;
    Store& store = *each;
    const std::uint64_t kept = spare == Spare::beyond_awaited ? store.awaited_bytes : 0;
    if (store.arena.free_bytes() < shelf_bytes_ + kept) continue;
    for (const std::size_t shelf : store.arena.emptiest()) {
      const std::set<Body*> tenants = store.arena.tenants(shelf);
      if (std::any_of(tenants.begin(), tenants.end(),
                      [](const Body* body) { return body->users != 0; }))
        continue;
      clear_shelf(store, shelf, tenants);
      ++store.holds;
      ++shelves_in_flux_;
      lock.unlock();
      store.shelves->remove(shelf);
      lock.lock();
      --shelves_in_flux_;
      --store.holds;
      store.arena.unclaim(shelf);
      shelved_bytes_ -= shelf_bytes_;
      changed_.notify_all();
      return true;
    }
  }
  return false;
}

/// Moves what is on it into the holes of the others.
void StoreTable::clear_shelf(Store& store, std::size_t shelf, const std::set<Body*>& tenants) {
  store.arena.close(shelf);
  for (Body* body : tenants) {
    const auto is_there = [&](const Stretch& stretch) {
      return stretch.address / shelf_bytes_ == shelf;
    };
    Stretches leaving;
    std::copy_if(body->ram.begin(), body->ram.end(), std::back_inserter(leaving), is_there);
    std::erase_if(body->ram, is_there);
    for (const Stretch& old : leaving) {
      store.arena.take(*body, body->ram, old.offset, old.bytes);
      for (const Stretch& fresh : cut(body->ram, old.offset, old.bytes, shelf_bytes_)) {
        std::memcpy(store.shelves->data(fresh.address),
                    store.shelves->data(old.address + (fresh.offset - old.offset)), fresh.bytes);
      }
      store.arena.give_back(old);
    }
  }
}

StoreTable::Step StoreTable::evict(Lock& lock, Wait wait) {
  Entry* victim = choose_victim();
  if (victim == nullptr) return Step::stuck;
  if (victim->facts().is_head() && victim->standing != Standing::spilled &&
      room_.most_disk() != 0) {
    // Its segments have gone to the disk, or are about to.
    index_.move(*victim, Standing::spilled);
  } else if (can_spill(*victim)) {
    if (wait == Wait::never) return Step::needs_disk;
    spill(lock, *victim);
  } else {
    index_.remember(*victim);
    erase(*victim);
  }
  return Step::made;
}

Entry* StoreTable::choose_victim() {
  const std::uint32_t now = tick();
  if (now >= first_pin_end_) end_pins();
  // The books of spilled values take RAM too. This leaves them about half of it.
  Entry* spilled = index_.oldest(Standing::spilled);
  if (spilled != nullptr && spilled->pinned_until <= now && body_bytes_ > room_.most_ram() / 4)
    return spilled;
  while (Entry* entry = index_.coldest()) {
    if (entry->pinned_until <= now) return entry;
    first_pin_end_ = std::min(first_pin_end_, entry->pinned_until);
    index_.move(*entry, Standing::pinned);
  }
  return nullptr;
}

void StoreTable::end_pins() {
  const std::uint32_t now = tick();
  std::uint32_t count = 0;
  first_pin_end_ = UINT32_MAX;
  for (Entry* next = index_.oldest(Standing::pinned); next != nullptr; ++count) {
    Entry& entry = *std::exchange(next, next->newer);
    if (entry.pinned_until <= now) {
      index_.move(entry, Standing::fresh);
    } else {
      first_pin_end_ = std::min(first_pin_end_, entry.pinned_until);
    }
  }
  // A long line is gone through seldom.
  first_pin_end_ = std::max(first_pin_end_, now + count / 16'384);
}

bool StoreTable::abandon_uploads(Duration idle) {
  const std::size_t before = uploads_.size();
  const Clock::time_point since = Clock::now() - idle;
  for (auto each = uploads_.begin(); each != uploads_.end();) {
    const auto upload = each++;
    if (upload->second.active_at <= since) abandon(upload);
  }
  return uploads_.size() != before;
}

/// Pins and puts that are under way go too, but last.
void StoreTable::shrink_to(Lock& lock, const std::function<std::uint64_t()>& limit) {
  for (unsigned steps = 1; ram_bytes() > limit(); ++steps) {
    if (steps % kStepsPerTurn == 0) changed_.wait_for(lock, 1us);
    if (free_a_shelf(lock) || evict(lock, Wait::for_disk) == Step::made || abandon_uploads({}))
      continue;
    if (Entry* pinned = index_.oldest(Standing::pinned)) {
      can_spill(*pinned) ? spill(lock, *pinned) : erase(*pinned);
    } else if (shelved_bytes_ != 0 || index_.oldest(Standing::moving) != nullptr) {
      // What is left is in use.
      if (site_.disk != nullptr) site_.disk->check_not_hung();
      changed_.wait_for(lock, 1ms);
    } else if (Entry* spilled = index_.oldest(Standing::spilled)) {
      erase(*spilled);
    } else {
      return;
    }
  }
}

/// The heap keeps what bodies' books have freed, unless it is asked for it.
void StoreTable::trim_heap(Lock& lock) {
  if (most_body_bytes_ - body_bytes_ < std::max<std::uint64_t>(1_MiB, most_body_bytes_ / 8)) return;
  most_body_bytes_ = body_bytes_;
  lock.unlock();
  malloc_trim(0);
  lock.lock();
}

/// Pins do not hold beyond a tenant's share.
StoreTable::Step StoreTable::cede(Wait wait) {
  Lock lock(mutex_);
  const std::uint64_t before = ram_bytes();
  Step step = Step::made;
  for (unsigned steps = 0;
       step == Step::made && steps < kStepsPerTurn && ram_bytes() + shelf_bytes_ > before;
       ++steps) {
    if (free_a_shelf(lock) || (step = evict(lock, wait)) != Step::stuck) continue;
    if (Entry* pinned = index_.oldest(Standing::pinned)) {
      erase(*pinned);
      step = Step::made;
    }
  }
  note_holdings();
  return step;
}

void StoreTable::give_way(std::uint64_t most_ram) {
  Lock lock(mutex_);
  // Slabs are reserved on several threads, and each must not free a file for the same lack.
  const auto free_one_more = [&] {
    return filed_bytes_ - leaving_file_bytes_ > room_.most_disk() && free_a_file(lock, true);
  };
  while (free_one_more()) {
  }
  note_holdings();
  shrink_to(lock, [&] { return std::min(most_ram, room_.most_ram()); });
  trim_heap(lock);
  while (filed_bytes_ > room_.most_disk()) {
    if (free_one_more()) continue;
    site_.disk->check_not_hung();
    changed_.wait_for(lock, 1ms);
  }
  note_holdings();
}

std::uint64_t StoreTable::relieve(std::uint64_t bytes) {
  Lock lock(mutex_);
  const std::uint64_t before = ram_bytes();
  const std::uint64_t limit = ceiling_ = before - std::min(before, bytes);
  shrink_to(lock, [limit] { return limit; });
  trim_heap(lock);
  note_holdings();
  return before - std::min(before, ram_bytes());
}

void StoreTable::tidy() {
  // Values that are removed are mostly followed by others, and a shelf takes long to get.
  constexpr Duration kSpareLife = 30s;
  Lock lock(mutex_);
  abandon_uploads(kUploadLife);
  trim_heap(lock);
  while (Clock::now() - put_at_ > kSpareLife && free_a_shelf(lock)) {
  }
  while (disk_arena_ && free_a_file(lock, false)) {
  }
  note_holdings();
  for (const auto& store : stores_) {
    if (store && store->shelves && shelves_in_flux_ == 0) store->shelves->sweep();
  }
}

}  // namespace farspan::node
