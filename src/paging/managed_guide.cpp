#include "paging/managed_guide.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "paging/uses.hpp"

namespace farspan::paging {
namespace {

/// The driver manages device memory in blocks of this size.
constexpr std::uint64_t kManagedPageBytes = 2_MiB;

std::uint64_t managed_capacity(std::uint64_t budget, std::uint64_t pages) {
  if (budget < kManagedPageBytes) {
    fail(ErrorCode::invalid_argument, "a budget of {} holds no page of managed memory; give it {}",
         format_size(budget), format_size(kManagedPageBytes));
  }
  return std::min(budget / kManagedPageBytes, pages);
}

/// A quarter of the budget may be fetched ahead.
Reach managed_reach(std::uint64_t pages, std::uint64_t capacity) {
  const auto ahead = static_cast<std::uint32_t>(divide_up(capacity, 4));
  return {.pages = pages,
          .ahead = ahead,
          .window = ahead,
          .batch = 8,
          .history = static_cast<std::uint32_t>(std::min<std::uint64_t>(4 * pages, 1U << 20U))};
}

}  // namespace

ManagedGuide::ManagedGuide(ConstBuffer buffer, const ManagedOptions& options)
    : buffer_(buffer),
      options_(options),
      migrator_(options.device, buffer),
      lead_(cuda::address(buffer.data()) % kManagedPageBytes),
      records_(divide_up(lead_ + buffer.size(), kManagedPageBytes)),
      capacity_(managed_capacity(options.budget, records_.size())),
      reach_(managed_reach(records_.size(), capacity_)),
      prefetcher_(reach_),
      eviction_(capacity_, capacity_ / 2) {}

void ManagedGuide::use(std::span<const Range> ranges, Queue queue) {
  std::vector<std::pair<Pages, Found>> accesses;
  Pages all;
  for (const Range& range : ranges) {
    Pages pages = pages_of(range);
    if (pages.empty()) continue;
    Found found = Found::resident;
    for (const Page page : pages) {
      if (records_[page].unused_as != 0) found = std::max(found, Found::prefetched);
      if (!records_[page].is_resident) found = Found::missing;
    }
    all.insert(all.end(), pages.begin(), pages.end());
    accesses.emplace_back(std::move(pages), found);
  }
  std::sort(all.begin(), all.end());
  all.erase(std::unique(all.begin(), all.end()), all.end());
  if (all.size() > capacity_) {
    fail(ErrorCode::no_space,
         "one use touches {} of pages, and the budget is {}; raise it, or split the kernel",
         format_size(all.size() * kManagedPageBytes), format_size(options_.budget));
  }
  // Recording also refuses a queue that cannot be used, before anything has changed.
  device::check_is_one_queue(queue);
  end_use(Use{queue, device::backend(options_.device).record(queue)});
  current_ = std::make_shared<Use>(Use{queue});
  claim(all);

  if (!options_.prefetch) return;
  // A forecast displaces no other that may still come true.
  const std::uint64_t recent =
      stats_.prefetched - std::min<std::uint64_t>(stats_.prefetched, reach_.ahead) + 1;
  for (const auto& [pages, found] : accesses) {
    const Forecast& forecast = prefetcher_.observe(pages, found);
    // Each batch has an event of its own, so that a kernel waits for no more than it needs.
    for (std::size_t batch = 0; batch < forecast.batches(); ++batch) {
      fetch_ahead(forecast.batch(batch), recent);
    }
  }
}

void ManagedGuide::hint(Hint hint, Range range) {
  Pages pages = pages_of(range);
  switch (hint) {
    case Hint::will_need: return fetch_ahead(pages, stats_.prefetched + 1);
    case Hint::done_with:
      end_use(std::nullopt);
      std::erase_if(pages, [&](Page page) {
        const ConstBuffer bytes = bytes_of(page, page);
        const std::uint64_t offset = bytes.data() - buffer_.data();
        return offset < range.offset || offset + bytes.size() > range.offset + range.size;
      });
      for (const Page page : pages) records_[page].is_read_mostly = false;
      return send_back(pages);
    case Hint::read_mostly:
      for (const Page page : pages) {
        records_[page].is_read_mostly = true;
        if (!eviction_.holds(page)) continue;
        eviction_.forget(page);
        eviction_.admit(page, page, 1, true);
      }
      std::erase_if(pages, [&](Page page) { return !records_[page].is_resident; });
      return duplicate(pages);
  }
}

ManagedGuide::Pages ManagedGuide::pages_of(Range range) const {
  if (range.offset > buffer_.size() || range.size > buffer_.size() - range.offset) {
    fail(ErrorCode::out_of_range, "{} bytes at offset {} are outside the buffer of {} bytes",
         range.size, range.offset, buffer_.size());
  }
  if (range.size == 0) return {};
  const Page first = (lead_ + range.offset) / kManagedPageBytes;
  Pages pages(divide_up(lead_ + range.offset + range.size, kManagedPageBytes) - first);
  std::iota(pages.begin(), pages.end(), first);
  return pages;
}

ConstBuffer ManagedGuide::bytes_of(Page first, Page last) const {
  const std::uint64_t start = std::max(first * kManagedPageBytes, lead_) - lead_;
  const std::uint64_t end = std::min((last + 1) * kManagedPageBytes - lead_, buffer_.size());
  return {buffer_.data() + start, end - start};
}

bool ManagedGuide::is_in_use(Page page) const {
  const auto& uses = records_[page].uses;
  return !uses.empty() && uses.back() == current_;
}

template <class Visit>
void ManagedGuide::for_each_run(Pages pages, Visit visit) const {
  std::sort(pages.begin(), pages.end());
  for (std::size_t first = 0, last = 0; last < pages.size(); ++last) {
    if (last + 1 < pages.size() && pages[last + 1] == pages[last] + 1) continue;
    visit(bytes_of(pages[first], pages[last]));
    first = last + 1;
  }
}

/// `fresh` is an event that has just been recorded, and serves if it is in the right queue.
void ManagedGuide::end_use(std::optional<Use> fresh) {
  const auto ended = std::exchange(current_, nullptr);
  if (!ended) return;
  ended->end = fresh && fresh->queue == ended->queue
                   ? std::move(fresh->end)
                   : device::backend(options_.device).record(ended->queue);
}

/// Gives these pages to the current use, and makes its queue wait for them.
void ManagedGuide::claim(const Pages& pages) {
  Pages missing;
  for (const Page page : pages) {
    Record& record = records_[page];
    std::erase_if(record.uses, [&](const auto& use) { return use->queue == current_->queue; });
    record.uses.push_back(current_);
    if (!record.is_resident) missing.push_back(page);
  }
  stats_.misses += missing.size();
  stats_.hits += pages.size() - missing.size();
  if (resident_ + missing.size() > capacity_) {
    send_back(victims(resident_ + missing.size() - capacity_, UINT64_MAX, {}));
  }
  duplicate(pages);
  bring(missing);

  const Move* latest = nullptr;
  for (const Page page : pages) {
    Record& record = records_[page];
    unused_.erase(std::exchange(record.unused_as, 0));
    eviction_.holds(page) ? eviction_.touch(page)
                          : eviction_.admit(page, page, 1, record.is_read_mostly);
    if (latest == nullptr || record.arrival->number > latest->number) latest = record.arrival.get();
  }
  if (latest != nullptr) migrator_.hold(current_->queue, *latest->end);
}

/// Up to `count` pages that may go, best first. Those in use may not, nor those in `spared`, nor
/// unused ones from the key `spared_from` on.
ManagedGuide::Pages ManagedGuide::victims(std::uint64_t count, std::uint64_t spared_from,
                                          const std::set<Page>& spared) {
  Pages chosen;
  const auto offer = [&](Page page) {
    if (!is_in_use(page) && !spared.contains(page)) chosen.push_back(page);
  };
  auto unused = unused_.begin();
  const auto take_unused = [&](std::uint64_t before) {
    for (; chosen.size() < count && unused != unused_.end() && unused->first < before; ++unused) {
      offer(unused->second);
    }
  };
  // A page that a whole budget of later ones has overtaken was fetched in vain.
  const std::uint64_t overtaken = stats_.prefetched - std::min(stats_.prefetched, capacity_);
  take_unused(std::min(spared_from, overtaken + 1));
  eviction_.rank([&](Eviction::Slot page) {
    if (chosen.size() == count) return false;
    offer(page);
    return true;
  });
  take_unused(spared_from);
  return chosen;
}

/// Fetches those of `pages` that are missing, from the first on, as far as room can be made.
void ManagedGuide::fetch_ahead(std::span<const Page> pages, std::uint64_t spared_from) {
  Pages wanted;
  std::set<Page> named;
  for (const Page page : pages) {
    if (named.insert(page).second && !records_[page].is_resident) wanted.push_back(page);
  }
  const std::uint64_t room = capacity_ - resident_;
  if (wanted.size() > room) {
    const Pages leaving = victims(wanted.size() - room, spared_from, named);
    wanted.resize(room + leaving.size());
    send_back(leaving);
  }
  duplicate(wanted);
  bring(wanted);
  for (const Page page : wanted) unused_[records_[page].unused_as = ++stats_.prefetched] = page;
}

void ManagedGuide::bring(const Pages& pages) {
  const auto arrival = move(pages, device::Direction::to_device);
  for (const Page page : pages) {
    records_[page].is_resident = true;
    records_[page].arrival = arrival;
    stats_.resident_bytes += bytes_of(page, page).size();
  }
  resident_ += pages.size();
}

void ManagedGuide::send_back(const Pages& pages) {
  std::set<const Use*> followed;
  Pages duplicated;
  for (const Page page : pages) {
    for (const auto& use : records_[page].uses) {
      if (use->end && followed.insert(use.get()).second) migrator_.follow(*use->end);
    }
    if (std::exchange(records_[page].is_duplicated, false)) duplicated.push_back(page);
  }
  for_each_run(duplicated, [&](ConstBuffer run) { migrator_.duplicate(run, false); });
  const auto departure = move(pages, device::Direction::to_host);

  for (const Page page : pages) {
    Record& record = records_[page];
    record.departure = departure;
    record.arrival = nullptr;
    record.uses.clear();
    if (!std::exchange(record.is_resident, false)) continue;
    --resident_;
    stats_.resident_bytes -= bytes_of(page, page).size();
    eviction_.forget(page);
    if (unused_.erase(std::exchange(record.unused_as, 0)) == 0) continue;
    ++stats_.prefetched_in_vain;
    prefetcher_.note_waste(1);
  }
}

std::shared_ptr<ManagedGuide::Move> ManagedGuide::move(const Pages& pages,
                                                       device::Direction direction) {
  if (pages.empty()) return nullptr;
  auto& tally =
      direction == device::Direction::to_device ? stats_.bytes_to_device : stats_.bytes_to_host;
  for_each_run(pages, [&](ConstBuffer run) {
    migrator_.move(run, direction);
    tally += run.size();
  });
  return std::make_shared<Move>(Move{++moves_, migrator_.mark()});
}

/// Advises the driver of those that are read mostly. Advice overtakes queued moves, and would turn
/// a departure into a copy, so a page that still has one before it waits for its next use.
void ManagedGuide::duplicate(const Pages& pages) {
  Pages due;
  for (const Page page : pages) {
    Record& record = records_[page];
    if (!record.is_read_mostly || record.is_duplicated) continue;
    if (record.departure && !record.departure->end->fired()) continue;
    record.is_duplicated = true;
    due.push_back(page);
  }
  for_each_run(due, [&](ConstBuffer run) { migrator_.duplicate(run, true); });
}

}  // namespace farspan::paging
