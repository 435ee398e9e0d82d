// How a mapping's faults are served.

#include "paging/fault_server.hpp"

#include <poll.h>
#include <unistd.h>

#include <bit>
#include <csignal>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"

namespace farspan::paging {
namespace {

constexpr std::uint64_t kLeastMapBudget = 4_MiB;
/// What keeps one lane busy, and how many such patterns can be followed at that speed.
constexpr std::uint64_t kWindowBytesPerLane = 8_MiB;
constexpr std::uint64_t kFullSpeedPatterns = 4;
/// The accesses that can be replayed, for each page of the budget.
constexpr std::uint64_t kHistoryPerPage = 8;

/// The thread carries out a fault's read itself for this long, and looks for other faults between
/// slices of it.
constexpr Duration kHelpFor = 2ms;
constexpr Duration kHelpSlice = 50us;
constexpr Duration kSweepPeriod = 2s;
constexpr std::uint64_t kSweepBytes = 4_MiB;

AddressSpace::Access access_of(bool writes, bool is_anonymous) {
  if (is_anonymous) return AddressSpace::Access::anonymous;
  return writes ? AddressSpace::Access::write : AddressSpace::Access::read;
}

}  // namespace

FaultServer::FaultServer(const std::shared_ptr<client::Region>& region, const MapOptions& options,
                         std::uint64_t bytes, bool is_anonymous, MapStats& stats)
    : name_(region->describe()),
      bytes_(bytes),
      writes_(options.mode == Mode::write),
      is_anonymous_(is_anonymous),
      stats_(stats),
      userfault_(options.needs_system_calls),
      shares_(divide(options, region->pool().lane_count())),
      space_(userfault_, bytes, access_of(writes_, is_anonymous), shares_.moves),
      landing_(userfault_, shares_.demand_bytes, shares_.ahead_bytes, shares_.moves),
      backing_(region, space_, bytes, is_anonymous),
      watch_(*region, Watch::Kind::mapping, options.budget, space_.page_bytes()),
      residents_({space_, backing_, landing_, mailbox_, stats, watch_}, shares_.paged_bytes) {
  if (options.prefetch) prefetcher_.emplace(shares_.reach);
  if (region->atlas().has_rails())
    enrolment_.emplace(region->shared_pool(), landing_.pin(), Device());
}

FaultServer::~FaultServer() {
  for (const Batch& batch : batches_) {
    if (batch.transfer) batch.transfer->cancel();
  }
}

FaultServer::Shares FaultServer::divide(const MapOptions& options, std::size_t lanes) const {
  const std::uint64_t page = sysconf(_SC_PAGESIZE);
  const std::uint64_t least = std::max(kLeastMapBudget, 256 * page);
  if (options.budget < least) {
    fail(ErrorCode::invalid_argument, "a budget of {} bytes is too small; it takes {}",
         options.budget, format_size(least));
  }
  const MemoryLimits limits = memory_limits();
  const std::uint64_t most = limits.cgroup_bytes.value_or(limits.machine_bytes);
  if (std::min(options.budget, bytes_) > most) {
    fail(ErrorCode::invalid_argument,
         "a budget of {} is more than the {} that this process can have",
         format_size(options.budget), format_size(most));
  }
  const std::uint64_t budget = std::min(options.budget, 8 * std::min(bytes_, 1024_TiB) + least);
  const std::uint64_t window = kWindowBytesPerLane * lanes;
  Shares shares{.demand_bytes = 32 * page,
                .ahead_bytes = std::min(std::bit_floor(budget / 16), kFullSpeedPatterns * window)};
  const std::uint64_t batch = std::min({shares.ahead_bytes / 2, kHugePageBytes, kSpanPages * page});
  shares.moves = userfault_.can_move() && !options.always_copy && batch == kSpanPages * page;
  const std::uint64_t pages = std::min(budget, bytes_) / page;
  shares.reach = {.pages = divide_up(bytes_, page),
                  .ahead = static_cast<std::uint32_t>(shares.ahead_bytes / page),
                  .window = static_cast<std::uint32_t>(std::min(shares.ahead_bytes, window) / page),
                  .batch = static_cast<std::uint32_t>(batch / page),
                  .history = static_cast<std::uint32_t>(
                      std::min<std::uint64_t>(kHistoryPerPage * pages, 16_MiB))};
  const std::uint64_t tables =
      pages * Eviction::kGhostBytes + shares.reach.history * Replay::kEntryBytes;
  shares.paged_bytes = budget - tables;
  return shares;
}

void FaultServer::run(std::mutex& mutex) {
  std::vector<Userfault::Fault> faults;
  while (true) {
    Backing::Transfer helped;
    int timeout_ms = -1;
    bool has_served = false;
    {
      const std::lock_guard lock(mutex);
      if (is_stopping_) return wait_.reset();
      const Clock::time_point now = Clock::now();
      for (const Userfault::Fault& fault : faults) waiters_.push_back({fault, now});
      const std::size_t waiting = waiters_.size();
      if (waiting != 0 && !wait_) watch_.begin_wait(wait_, now);
      take_turn();
      has_served = waiters_.size() < waiting;
      helped = choose_transfer_to_help(now);
      if (!waiters_.empty() || sweep_) {
        timeout_ms = 50;
      } else if (!is_anonymous_ && space_.table().dirty() != 0) {
        timeout_ms = 500;
      }
    }
    faults.clear();
    if (helped) {
      if (helped->wait_until(Clock::now() + kHelpSlice)) continue;
    } else {
      // A thread that was woken has often taken this core, and has faulted again by now.
      if (has_served) userfault_.collect(faults);
      if (!faults.empty()) continue;
      std::array<pollfd, 2> ready{{{userfault_.fd(), POLLIN, 0}, {mailbox_->fd(), POLLIN, 0}}};
      poll(ready.data(), ready.size(), timeout_ms);
      if (ready[1].revents != 0) static_cast<void>(mailbox_->take());
      if (ready[0].revents == 0) continue;
    }
    userfault_.collect(faults);
  }
}

void FaultServer::stop() {
  is_stopping_ = true;
  mailbox_->put(0);
}

/// Also sees to it that the end of any other awaited transfer wakes the thread.
Backing::Transfer FaultServer::choose_transfer_to_help(Clock::time_point now) {
  Backing::Transfer helped;
  for (const Waiter& waiter : waiters_) {
    const auto batch = batch_of(space_.page_of(waiter.fault.address));
    if (batch == batches_.end() || !batch->transfer || batch->is_notifying) continue;
    if (batch->cause == Batch::Cause::demand && now - waiter.since < kHelpFor) {
      if (!helped) helped = batch->transfer;
    } else {
      batch->is_notifying = true;
      batch->transfer->notify(mailbox_, 0);
    }
  }
  return helped;
}

void FaultServer::take_turn() {
  const auto serve_all = [this] {
    std::erase_if(waiters_, [this](const Waiter& waiter) { return try_serve(waiter); });
    if (waiters_.empty()) wait_.reset();
  };
  const auto attempt = [this](auto step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (!std::exchange(has_complained_, true))
        log::say(fmt::format("a mapping of {}: {}", name_, error.what()));
    }
  };
  residents_.reap_writes();
  // Writers first, since a victim that they dirty again is better kept.
  serve_all();
  attempt([&] {
    if (residents_.finish_evictions()) serve_all();
  });
  attempt([this] { tidy(); });
}

bool FaultServer::try_serve(const Waiter& waiter) {
  const Page page = space_.page_of(waiter.fault.address);
  try {
    return waiter.fault.is_protected ? try_serve_write(page) : try_serve_absent(waiter, page);
  } catch (const std::exception&) {
    refuse(page, current_error());
    return true;
  }
}

bool FaultServer::try_serve_write(Page page) {
  const PageTable& table = space_.table();
  const PageTable::Flags flags = table[page];
  if ((flags & PageTable::kWriting) != 0) return false;
  if ((flags & PageTable::kPresent) == 0) {
    space_.wake(page);
  } else if (!writes_) {
    log::say(fmt::format("the mapping of {} is for reading, and was written to at offset {}", name_,
                         page * space_.page_bytes()));
    space_.forbid_writing(page);
  } else {
    // A writer that has come a long way is let on as far again, so that it does not fault on each
    // page.
    const Extents before = table.find({page - std::min(page, kSpanPages), page}, PageTable::kDirty);
    const Page run = before.empty() || before.back().end != page ? 0 : before.back().size();
    const Page size = std::bit_floor(run < 4 ? 1 : run);
    const Extent wanted{page, page + size - page % size};
    space_.open_for_writing(table.find(wanted, PageTable::kPresent, PageTable::kWriting).front());
  }
  return true;
}

bool FaultServer::try_serve_absent(const Waiter& waiter, Page page) {
  PageTable::Flags flags = space_.table()[page];
  if ((flags & PageTable::kPresent) != 0 && space_.has_vanished(page, waiter.since)) {
    // The program has dropped it, which for a file also loses what was not stored.
    if ((flags & PageTable::kWriting) != 0)
      fail(ErrorCode::invalid_argument, "the program dropped it during its write-back");
    if (is_anonymous_) backing_.forget({page, page + 1});
    space_.drop({{page, page + 1}});
    flags = 0;
  }
  if ((flags & (PageTable::kPresent | PageTable::kBarred)) != 0) {
    space_.wake(page);
    return true;
  }
  if ((flags & PageTable::kComing) == 0 && !start(Batch::Cause::demand, {page})) return false;
  const auto batch = batch_of(page);
  if (!batch->is_awaited) notice(*batch, page);
  if (batch->transfer && !batch->transfer->done()) return false;
  try {
    if (const auto ended = std::exchange(batch->transfer, nullptr)) ended->check();
  } catch (const Error&) {
    // Other pages of the batch may be to blame.
    const bool is_final = batch->cause == Batch::Cause::demand;
    end(batch, false);
    if (is_final) throw;
    return try_serve_absent(waiter, page);
  }
  if (try_install(batch, writes_ && waiter.fault.is_write)) return true;
  const auto& failure = residents_.failure();
  if (!failure || failure->time < waiter.since || residents_.is_writing()) return false;
  end(batch, false);
  fail(failure->error.code(), "the budget is full of changed pages that cannot be stored: {}",
       failure->error.what());
}

/// The batch has landed. Returns false if there is no room yet.
bool FaultServer::try_install(Batches::iterator batch, bool is_dirty) {
  if (!residents_.make_room(residents_.cost(batch->extents))) return false;
  const Extents extents = batch->extents;
  const Landing::Room room = batch->room;
  const bool is_huge = room.kind == Landing::Kind::huge;
  residents_.admit(extents, batch->cause == Batch::Cause::hint || favoured_.contains(batch->lead));
  // Nothing takes the room before this returns.
  end(batch, is_huge);
  std::byte* from = room.data;
  for (const Extent& extent : extents) {
    const std::size_t size = extent.size() * space_.page_bytes();
    if (!is_huge) {
      space_.copy_in(extent, from, is_dirty);
    } else if (space_.move_in(extent, from, is_dirty)) {
      stats_.bytes_moved += size;
    }
    from += size;
  }
  return true;
}

void FaultServer::refuse(Page page, const Error& cause) {
  log::say(fmt::format("the page at offset {} of a mapping of {} cannot be had: {}",
                       page * space_.page_bytes(), name_, cause.what()));
  if ((space_.table()[page] & PageTable::kPresent) != 0) {
    // Its bytes may be the only copy, so it cannot be replaced.
    kill(getpid(), SIGBUS);
    return;
  }
  abandon_within({page, page + 1});
  space_.bar(page);
}

void FaultServer::tidy() {
  const bool has_changes = space_.table().dirty() != 0;
  std::uint64_t largest = 0;
  for (const Batch& batch : batches_) {
    if (batch.cause != Batch::Cause::demand) largest = std::max(largest, batch.room.size);
  }
  if (largest != 0) rest_at_ = stats_.misses + kMissesBeforeRest;
  if (stats_.misses >= rest_at_) landing_.rest();
  if (passed_.size() != 0 && waiters_.empty()) residents_.shed(std::exchange(passed_, {}));
  // Dirty victims take a while to go, so they start early. Room for a fault is made while its read
  // is under way.
  const std::uint64_t headroom =
      has_changes ? shares_.reach.window * space_.page_bytes() : largest + 64_KiB;
  residents_.make_room(headroom + 2 * space_.page_bytes() * waiters_.size());
  fetch_ahead();
  fetch_hinted();
  if (is_anonymous_) return;
  const Clock::time_point now = Clock::now();
  if (!sweep_ && !has_changes) sweep_at_ = now + kSweepPeriod;
  if (!sweep_ && now >= sweep_at_) sweep_ = 0;
  if (!sweep_) return;
  sweep_ = residents_.write_back({*sweep_, space_.all().end}, kSweepBytes);
  if (sweep_ != space_.all().end) return;
  sweep_.reset();
  sweep_at_ = now + kSweepPeriod;
}

void FaultServer::hint(Hint hint, Range range) {
  Extent extent = Extent::around(range, space_.page_bytes());
  if (hint == Hint::will_need) {
    extent.end = std::min(extent.end, extent.first + residents_.capacity_pages() / 2);
    if (extent.size() != 0 && hinted_.size() < kMostWishes) hinted_.push_back(extent);
  } else if (hint == Hint::read_mostly) {
    favoured_.add(extent);
    residents_.favour(extent);
  } else {
    extent = Extent::within(range, space_.page_bytes(), bytes_);
    favoured_.remove(extent);
    residents_.demote(extent);
    residents_.write_back(extent);
  }
  mailbox_->put(0);
}

void FaultServer::discard(Extent extent) {
  abandon_within(extent);
  residents_.await_writes(extent);
  residents_.drop(extent, 0);
  backing_.forget(extent);
  space_.lift_bars(extent);
  if (!waiters_.empty()) mailbox_->put(0);
}

void FaultServer::drop_clean() {
  watch_.forget_pages();
  abandon_within(space_.all());
  residents_.reap_writes();
  residents_.drop(space_.all(), PageTable::kDirty);
  space_.lift_bars(space_.all());
  mailbox_->put(0);
}

std::optional<Error> FaultServer::start_write_backs(Extent extent) {
  residents_.reap_writes();
  residents_.write_back(extent);
  if (!space_.table().has_any(extent, PageTable::kDirty)) return std::nullopt;
  return residents_.failure()->error;
}

}  // namespace farspan::paging
