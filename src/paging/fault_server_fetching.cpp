// What a mapping has on its way: batches for faults, forecasts and hints.

#include <numeric>

#include "paging/fault_server.hpp"

namespace farspan::paging {
namespace {

/// Shorter runs of pages are copied sooner than they are moved in and out again.
constexpr Page kLeastMovedRun = 8;
/// A batch may begin in a gap of the walk that it was fetched for.
constexpr std::size_t kMostLeadingGap = 32;

}  // namespace

/// Returns false if there is no room for it yet.
bool FaultServer::start(Batch::Cause cause, const Wish& pages) {
  constexpr PageTable::Flags kTaken = PageTable::kPresent | PageTable::kComing | PageTable::kBarred;
  const PageTable& table = space_.table();
  const auto [low, high] = std::minmax_element(pages.begin(), pages.end());
  Wish absent = pages;
  if (table.has_any({*low, *high + 1}, kTaken)) {
    std::erase_if(absent, [&](Page page) { return (table[page] & kTaken) != 0; });
    if (absent.empty()) return true;
  }
  Batch batch{.cause = cause, .order = pages, .lead = absent.front(), .born_at = stats_.faults};
  if (!std::is_sorted(absent.begin(), absent.end())) std::sort(absent.begin(), absent.end());
  absent.erase(std::unique(absent.begin(), absent.end()), absent.end());
  for (const Page page : absent) append(batch.extents, page);

  Landing::Kind kind = cause == Batch::Cause::demand ? Landing::Kind::demand : Landing::Kind::ahead;
  if (shares_.moves && absent.size() == kSpanPages &&
      batch.extents.size() <= kSpanPages / kLeastMovedRun) {
    kind = Landing::Kind::huge;
  }
  const auto room = landing_.take(kind, absent.size() * space_.page_bytes());
  if (!room) return false;
  if (cause != Batch::Cause::demand) {
    rest_at_ = stats_.misses + kMissesBeforeRest;
    // Resident pages may have had that memory.
    if (!residents_.make_room(0)) {
      landing_.give_back(*room, false);
      return false;
    }
  }
  batch.room = *room;
  try {
    const Priority priority = cause == Batch::Cause::demand ? Priority::demand : Priority::prefetch;
    batch.transfer = backing_.read(batch.extents, room->data, priority, batch.bytes_read);
  } catch (const std::exception&) {
    landing_.give_back(*room, false);
    throw;
  }
  stats_.bytes_read += batch.bytes_read;
  const auto added = batches_.insert(batches_.end(), std::move(batch));
  for (const Extent& extent : added->extents) {
    space_.table().change(extent, PageTable::kComing, 0);
    watch_.note_arrival(extent, added->bytes_read != 0);
  }
  if (cause == Batch::Cause::hint && added->transfer) added->transfer->notify(mailbox_, 0);
  return true;
}

FaultServer::Batches::iterator FaultServer::batch_of(Page page) {
  if ((space_.table()[page] & PageTable::kComing) == 0) return batches_.end();
  return std::find_if(batches_.begin(), batches_.end(), [page](const Batch& batch) {
    const auto after =
        std::partition_point(batch.extents.begin(), batch.extents.end(),
                             [page](const Extent& extent) { return extent.end <= page; });
    return after != batch.extents.end() && after->contains(page);
  });
}

/// Its transfer has ended.
void FaultServer::end(Batches::iterator batch, bool is_bare) {
  for (const Extent& extent : batch->extents) {
    space_.table().change(extent, 0, PageTable::kComing);
  }
  landing_.give_back(batch->room, is_bare);
  batches_.erase(batch);
}

void FaultServer::abandon(Batches::iterator batch) {
  if (batch->transfer) batch->transfer->cancel();
  stats_.bytes_in_vain += batch->bytes_read;
  end(batch, false);
}

void FaultServer::abandon_within(Extent extent) {
  while ((extent.first = space_.table().first_with(extent, PageTable::kComing)) != extent.end) {
    abandon(batch_of(extent.first));
  }
}

/// The program has faulted on a page of the batch.
void FaultServer::notice(Batch& batch, Page page) {
  batch.is_awaited = true;
  const bool is_miss = batch.cause == Batch::Cause::demand;
  ++stats_.faults;
  stats_.misses += is_miss ? 1 : 0;
  if (!prefetcher_) return;
  // It is taken to go through the rest, which no fault will tell. One that came in far from the
  // start has shown no such thing.
  std::span<const Page> used = batch.order;
  if (page != batch.lead) {
    const std::size_t before = std::find(used.begin(), used.end(), page) - used.begin();
    used = before < kMostLeadingGap ? used.subspan(before) : std::span(&page, 1);
  }
  const Forecast& forecast =
      prefetcher_->observe(used, is_miss ? Found::missing : Found::prefetched);
  // A scan that has outrun probation will not come back in time. Its next pages are better off in
  // memory that the processor has cached.
  if (forecast.scanned > residents_.capacity_pages() / 4) passed_ = forecast.passed;
  for (std::size_t i = 0; i < forecast.batches(); ++i) {
    if (wishes_.size() == kMostWishes) wishes_.pop_front();
    wishes_.emplace_back(forecast.batch(i).begin(), forecast.batch(i).end());
  }
}

void FaultServer::fetch_ahead() {
  // A batch has been passed by once twice as many have been used as are waiting.
  const auto drop_stale = [this](std::uint64_t patience) {
    const auto oldest = std::find_if(batches_.begin(), batches_.end(), [](const Batch& batch) {
      return batch.cause == Batch::Cause::forecast && !batch.is_awaited;
    });
    if (oldest == batches_.end() ||
        stats_.faults - oldest->born_at < patience + 2 * batches_.size()) {
      return false;
    }
    prefetcher_->note_waste(oldest->room.size / space_.page_bytes());
    abandon(oldest);
    return true;
  };
  while (drop_stale(1024)) {
  }
  while (!wishes_.empty()) {
    Wish wish = std::move(wishes_.front());
    wishes_.pop_front();
    if (start(Batch::Cause::forecast, wish)) continue;
    wishes_.push_front(std::move(wish));
    // One that is being awaited gives its room back in a moment.
    const bool is_room_coming = std::any_of(batches_.begin(), batches_.end(), [](const Batch& b) {
      return b.is_awaited && b.cause != Batch::Cause::demand;
    });
    if (is_room_coming || !drop_stale(0)) return;
  }
}

/// What was hinted is put in place as it lands, so that it need not fit the landing.
void FaultServer::fetch_hinted() {
  for (bool has_moved = true; has_moved && (!hinted_.empty() || has_hinted_batches_);) {
    has_moved = has_hinted_batches_ = false;
    while (!hinted_.empty()) {
      Extent& extent = hinted_.front();
      const Page end = std::min(round_up(extent.first + 1, shares_.reach.batch), extent.end);
      Wish pages(end - extent.first);
      std::iota(pages.begin(), pages.end(), extent.first);
      if (!start(Batch::Cause::hint, pages)) break;
      if ((extent.first = end) == extent.end) hinted_.pop_front();
    }
    for (auto each = batches_.begin(); each != batches_.end();) {
      const auto batch = each++;
      if (batch->is_awaited || (batch->transfer && !batch->transfer->done())) {
        has_hinted_batches_ |= batch->cause == Batch::Cause::hint;
      } else if (batch->cause == Batch::Cause::hint) {
        const bool has_failed = batch->transfer && !batch->transfer->times();
        if (has_failed) end(batch, false);
        (has_failed || try_install(batch, false) ? has_moved : has_hinted_batches_) = true;
      } else if (batch->cause == Batch::Cause::forecast && !hinted_.empty()) {
        abandon(batch);
        has_moved = true;
      }
    }
  }
}

}  // namespace farspan::paging
