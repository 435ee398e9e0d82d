// How a cache stores what has changed, and what its own thread does.

#include "base/fail.hpp"
#include "paging/cache.hpp"

namespace farspan::paging {
namespace {

/// A page that is written to again and again is stored this often.
constexpr Duration kDirtyFor = 1s;
/// After a write has failed, only a flush starts another for this long.
constexpr Duration kStorePause = 250ms;

}  // namespace

void Cache::start_write_backs(Deadline deadline) {
  const Lock lock(mutex_);
  if (!is_closed_) write_back_all(deadline);
}

void Cache::write_back_all(Deadline deadline) {
  reap_stores();
  std::vector<Page> pages;
  pages.reserve(dirty_.size());
  for (const auto& [since, page] : dirty_) pages.push_back(page);
  std::sort(pages.begin(), pages.end());
  for (const Page page : pages) {
    if (Entry& entry = entries_.at(page); entry.writers == 0) start_store(page, entry);
  }
  for (const Page page : pages) {
    Entry& entry = entries_.at(page);
    if (entry.writers == 0) continue;
    store_snapshot(page, entry, deadline);
    // Each of the others would wait as long.
    if (entry.is_dirty() && failure_->code() == ErrorCode::timed_out) break;
  }
}

void Cache::drop_clean() {
  const Lock lock(mutex_);
  if (tiers_) tiers_->drop_all();
  watch_.forget_pages();
  for (auto& [page, entry] : entries_) entry.is_stale = entry.is_filled;
}

std::unique_ptr<device::Event> Cache::after_uses(std::span<Entry* const> entries) {
  std::vector<std::shared_ptr<device::Event>> events;
  for (const Entry* entry : entries) {
    for (const Use& use : entry->uses) events.push_back(use.end);
  }
  return events.empty() ? nullptr : std::make_unique<AllOf>(std::move(events));
}

bool Cache::may_store() const { return !failure_ || Clock::now() >= failed_at_ + kStorePause; }

/// It is dirty, and no pin writes to it. None will until the store has ended.
void Cache::start_store(Page page, Entry& entry) {
  if (entry.store) return;
  client::Item item{page * page_bytes_ + entry.dirty_from, frame(entry.slot) + entry.dirty_from,
                    entry.dirty_to - entry.dirty_from};
  client::Terms terms{.writes = true, .device = device_, .in_background = true};
  if (!device_.is_host()) {
    terms.backend = &backend_;
    terms.after = after_uses(std::array{&entry});
  }
  try {
    region_->check_lease();
    entry.store = region_->start({&item, 1}, std::move(terms));
    storing_.push_back(page);
    if (storing_.size() == 1) has_work_.notify_one();
  } catch (const std::exception&) {
    note_failure(current_error());
    region_->writes().note_failure(*failure_);
  }
}

/// For a page that a pin may be changing, since a write's buffer must stay as it is.
void Cache::store_snapshot(Page page, Entry& entry, Deadline deadline) {
  try {
    region_->check_lease();
    if (const auto uses = after_uses(std::array{&entry}))
      paging::await(*uses, deadline.time().value_or(Clock::now() + queue_timeout_));
    const auto copy = backend_.allocate_staging(page_bytes_);
    client::Item item{page * page_bytes_ + entry.dirty_from, copy->data(),
                      entry.dirty_to - entry.dirty_from};
    {
      const std::lock_guard moving(mover_mutex_);
      mover_->move({}, item.data, device_, frame(entry.slot) + entry.dirty_from, item.size);
      mover_->finish();
    }
    const auto transfer = region_->start({&item, 1}, {.writes = true, .deadline = deadline});
    transfer->wait_until();
    transfer->check();
    mark_stored(page, entry);
  } catch (const std::exception&) {
    note_failure(current_error());
    region_->writes().note_failure(*failure_);
  }
}

void Cache::mark_stored(Page page, Entry& entry) {
  stats_.bytes_written += entry.dirty_to - entry.dirty_from;
  entry.dirty_from = entry.dirty_to = 0;
  dirty_.erase({entry.dirty_since, page});
  if (dirty_.empty()) failure_.reset();
}

void Cache::reap_stores() {
  std::erase_if(storing_, [this](Page page) {
    Entry& entry = entries_.at(page);
    if (!entry.store->done()) return false;
    try {
      std::exchange(entry.store, nullptr)->check();
      mark_stored(page, entry);
    } catch (const Error& error) {
      note_failure(error);
    }
    return true;
  });
}

void Cache::note_failure(const Error& error) {
  failure_ = error;
  failed_at_ = Clock::now();
}

void Cache::tend() {
  Lock lock(mutex_);
  for (Clock::time_point moved_at = Clock::now(); !is_closed_;) {
    const std::size_t wishes = wishes_.size();
    Duration pause = 24h;
    try {
      pause = write_back_old();
      if (wishes != 0) fetch_wishes();
    } catch (const std::exception& error) {
      log::debug("a cache's device has failed: {}", error.what());
      wishes_.clear();
      pause = kDirtyFor;
    }
    const Clock::time_point now = Clock::now();
    if (wishes == 0 || wishes_.size() != wishes) moved_at = now;
    // Frames are not coming free, and by the time that they do the program will be elsewhere.
    if (now - moved_at > 10s) wishes_.clear();
    if (!wishes_.empty()) pause = std::min(pause, 50us + poll_pause(now - moved_at));
    has_work_.wait_for(lock, pause);
  }
}

/// Returns when to look again.
Duration Cache::write_back_old() {
  reap_stores();
  const Clock::time_point now = Clock::now();
  const std::size_t most_storing = std::max<std::size_t>(reach_.window, 4);
  std::size_t left = dirty_.size();
  for (const auto& [since, page] : dirty_) {
    if (storing_.size() >= most_storing || !may_store()) break;
    if (left-- <= most_dirty() && now - since < kDirtyFor) break;
    Entry& entry = entries_.at(page);
    if (entry.writers == 0 && is_idle(entry)) start_store(page, entry);
  }
  if (dirty_.empty()) return 24h;
  return storing_.empty() ? kDirtyFor / 10 : 1ms;
}

}  // namespace farspan::paging
