// How a cache fills its frames, and frees them.

#include "base/fail.hpp"
#include "paging/cache.hpp"

namespace farspan::paging {
namespace {

/// Larger transfers keep a caller waiting for pages that it does not need yet.
constexpr std::uint64_t kMostLoadBytes = 1_MiB;
/// The dirty victims whose writes one eviction starts.
constexpr unsigned kMostPassedOver = 16;

}  // namespace

bool Cache::has_ended(const Load& load) {
  return load.transfer ? load.transfer->done() : tiers_->conveyor().has_ended(load.ticket);
}

/// Takes note of a load that has ended. One whose failure is final stays, for its claimants to see.
void Cache::settle(Entry& entry) {
  if (!entry.load || !has_ended(*entry.load)) return;
  const Load& load = *entry.load;
  const bool has_failed =
      load.transfer ? !load.transfer->times() : tiers_->conveyor().has_failed(load.ticket);
  if (has_failed) entry.is_filled = false;
  if (!has_failed || !load.is_final || entry.claims == 0) entry.load.reset();
}

/// Sees to it that these pages have frames and are being filled. Returns false if it ran out of
/// frames. A caller that `is_pressed` takes any that it can get.
bool Cache::start_loads(std::span<const Page> pages, Priority priority, bool is_pressed) {
  std::vector<client::Item> items;
  std::vector<Entry*> entries;
  bool have_frames = true;
  try {
    for (std::size_t i = 0; i < pages.size(); ++i) {
      const Page page = pages[i];
      Entry& entry = entries_.at(page);
      settle(entry);
      if (entry.is_filled || entry.load) continue;
      const bool is_in_tier = tiers_ && tiers_->has(page) && entry.uses.empty();
      if (entry.slot == kNoFrame && !take_frame(page, entry, pages.subspan(i), is_pressed)) {
        have_frames = false;
        break;
      }
      entry.is_filled = true;
      entry.is_stale = false;
      // Making room may have pushed it out.
      if (is_in_tier && tiers_->has(page)) {
        const auto ticket = tiers_->bring_up(page, frame(entry.slot), favoured_.contains(page));
        entry.load = std::make_shared<Load>(Load{.ticket = ticket});
        continue;
      }
      const std::uint64_t offset = page * page_bytes_;
      const std::uint64_t size = std::min(page_bytes_, size_ - offset);
      entries.push_back(&entry);
      watch_.note_arrival({page, page + 1});
      if (!items.empty() && items.back().end() == offset &&
          items.back().data + items.back().size == frame(entry.slot)) {
        items.back().size += size;
      } else {
        items.push_back({offset, frame(entry.slot), size});
      }
      if (priority == Priority::prefetch && entries.size() * page_bytes_ >= kMostLoadBytes)
        start_transfer(items, entries, priority);
    }
    start_transfer(items, entries, priority);
  } catch (const std::exception&) {
    for (Entry* entry : entries) entry->is_filled = false;
    throw;
  }
  return have_frames;
}

/// Empties both lists.
void Cache::start_transfer(std::vector<client::Item>& items, std::vector<Entry*>& entries,
                           Priority priority) {
  if (items.empty()) return;
  const bool is_demand = priority == Priority::demand;
  // A caller's part is done while it waits, when it does not hold the lock.
  client::Terms terms{.device = device_,
                      .in_background = !is_demand || entries.size() * page_bytes_ > 64_KiB,
                      .priority = priority};
  if (!device_.is_host()) {
    terms.backend = &backend_;
    terms.after = after_uses(entries);
  }
  for (const client::Item& item : items) stats_.bytes_read += item.size;
  if (auto transfer = region_->start(items, std::move(terms))) {
    const auto load = std::make_shared<Load>(
        Load{std::move(transfer), 0, is_demand, static_cast<std::uint32_t>(entries.size())});
    for (Entry* entry : entries) entry->load = load;
    if (!is_demand) {
      loads_ahead_.push_back(load);
      pages_ahead_ += load->pages;
    }
  }
  items.clear();
  entries.clear();
}

/// If there is none yet, it also starts freeing frames for the `rest`, which begins with this page.
bool Cache::take_frame(Page page, Entry& entry, std::span<const Page> rest, bool is_pressed) {
  const auto reap = [this] {
    for (; !retiring_.empty() && tiers_->conveyor().has_ended(retiring_.front().second);
         retiring_.pop_front()) {
      free_.push_back(retiring_.front().first);
    }
  };
  reap();
  if (free_.empty()) {
    reap_stores();
    const auto lacks_frame = [this](Page other) { return entries_.at(other).slot == kNoFrame; };
    const std::size_t needed = tiers_ ? std::count_if(rest.begin(), rest.end(), lacks_frame) : 1;
    while (free_.empty() && retiring_.size() < needed && evict_one(is_pressed)) {
    }
    if (free_.empty()) return false;
  }
  entry.slot = free_.back();
  free_.pop_back();
  page_of_[entry.slot] = page;
  if (entry.claims != 0) eviction_.admit(entry.slot, page, 1, favoured_.contains(page));
  return true;
}

/// Starts freeing one frame, unless none can be had without waiting.
bool Cache::evict_one(bool is_pressed) {
  if (evict_unused(std::max<std::uint64_t>(4 * reach_.ahead, 64))) return true;
  std::optional<Page> victim;
  std::vector<Slot> claimed;
  unsigned passed_over = 0;
  eviction_.rank([&](Slot slot) {
    const Page page = page_of_[slot];
    Entry& entry = entries_.at(page);
    if (entry.claims != 0) {
      claimed.push_back(slot);
      return true;
    }
    if (!is_pressed && passed_over != 0 &&
        (eviction_.is_settled(slot) || passed_over >= kMostPassedOver))
      return false;
    if (entry.is_dirty() && is_idle(entry) && may_store()) start_store(page, entry);
    if (entry.is_dirty() || !is_idle(entry)) {
      ++passed_over;
      return true;
    }
    victim = page;
    return false;
  });
  // They are in use, and would otherwise be looked at each time.
  for (const Slot slot : claimed) eviction_.touch(slot);
  if (victim) retire(*victim);
  return victim || ((is_pressed || passed_over == 0) && evict_unused(0));
}

bool Cache::evict_unused(std::uint64_t least_age) {
  if (unused_.empty() || evictions_ - unused_.front().since < least_age) return false;
  const Page page = unused_.front().page;
  if (!is_idle(entries_.at(page))) return false;
  ++stats_.prefetched_in_vain;
  prefetcher_->note_waste(1);
  retire(page);
  return true;
}

/// Whether neither a load nor a kernel is at work on its frame.
bool Cache::is_idle(Entry& entry) {
  settle(entry);
  std::erase_if(entry.uses, [](const Use& use) { return use.end->fired(); });
  return !entry.load && entry.uses.empty();
}

void Cache::hide(Page page, Entry& entry) {
  shown_->hide(page * page_bytes_);
  entry.is_shown = false;
  --shown_count_;
}

/// It is idle, clean and unclaimed.
void Cache::retire(Page page) {
  Entry& entry = entries_.at(page);
  if (entry.is_shown) hide(page, entry);
  const bool steps_down = tiers_ && entry.is_filled && !entry.is_stale && !entry.unused;
  const Conveyor::Ticket ticket = steps_down ? tiers_->step_down(page, frame(entry.slot)) : 0;
  if (ticket == 0) free_.push_back(entry.slot);
  if (ticket != 0) retiring_.emplace_back(entry.slot, ticket);
  if (entry.unused) unused_.erase(*entry.unused);
  eviction_.forget(entry.slot);
  entries_.erase(page);
  ++evictions_;
  watch_.note_evictions(1);
}

/// Starts as many as there are frames for. Whatever goes wrong is left for the caller who needs the
/// page to find.
void Cache::fetch_wishes() {
  while (wishes_.size() > frame_count_) wishes_.pop_front();
  for (; !loads_ahead_.empty() && has_ended(*loads_ahead_.front()); loads_ahead_.pop_front()) {
    pages_ahead_ -= loads_ahead_.front()->pages;
  }
  std::vector<Page> pages;
  std::set<Page> hinted;
  std::size_t taken = 0;
  std::size_t guesses = unused_.size();
  for (; taken < wishes_.size() && pages_ahead_ + pages.size() <= 2 * reach_.ahead; ++taken) {
    const Wish wish = wishes_[taken];
    if (entries_.contains(wish.page)) continue;
    if (!wish.is_hinted && guesses++ >= 2 * reach_.ahead && !evict_unused(0)) continue;
    if (wish.is_hinted) hinted.insert(wish.page);
    entries_[wish.page];
    pages.push_back(wish.page);
  }
  wishes_.erase(wishes_.begin(), wishes_.begin() + static_cast<std::ptrdiff_t>(taken));
  bool may_retry = claimed_ < frame_count_;
  try {
    // Callers come first, and a guess must not push out the one before it.
    const bool has_room = waiting_for_frames_ == 0 && claimed_ + unused_.size() < frame_count_;
    if (has_room) start_loads(pages, Priority::prefetch, false);
  } catch (const std::exception&) {
    may_retry = false;
  }
  std::vector<Wish> left;
  for (const Page page : pages) {
    Entry& entry = entries_.at(page);
    if (entry.slot == kNoFrame) {
      if (may_retry) left.push_back({page, hinted.contains(page)});
      entries_.erase(page);
    } else if (hinted.contains(page)) {
      eviction_.admit(entry.slot, page, 1, true);
    } else {
      entry.unused = unused_.insert(unused_.end(), {page, evictions_});
      ++stats_.prefetched;
    }
  }
  wishes_.insert(wishes_.begin(), left.begin(), left.end());
  if (!may_retry) wishes_.clear();
}

}  // namespace farspan::paging
