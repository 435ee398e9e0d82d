// A cache's life, and its pins.

#include "paging/cache.hpp"

#include <bit>
#include <numeric>

#include "base/fail.hpp"
#include "base/system.hpp"

namespace farspan::paging {
namespace {

/// Each shown frame of the host is a mapping, of which a process may have 65,530.
constexpr std::uint64_t kMostShownOnHost = 8192;
/// Until a caller has waited this long, it leaves the settled pages alone and waits for a victim on
/// probation to be written, or to be done with by its kernels.
constexpr Duration kPressedAfter = 1s;

/// A page that stays for good keeps no more events than this, besides those of running kernels.
constexpr std::size_t kMostUses = 8;

class Unknowable final : public device::Event {
 public:
  explicit Unknowable(const Error& cause) : cause_(cause) {}
  bool fired() override { throw Error(cause_); }

 private:
  Error cause_;
};

bool has_surely_fired(device::Event& event) noexcept {
  try {
    return event.fired();
  } catch (const Error&) {
    return false;
  }
}

Reach reach_of(std::uint64_t size, std::uint64_t page_bytes, std::uint64_t frames,
               std::size_t lanes) {
  const std::uint64_t window = std::max<std::uint64_t>(8_MiB * lanes / page_bytes, 8);
  const auto ahead = static_cast<std::uint32_t>(
      std::min(std::max(frames / 8, std::min<std::uint64_t>(frames / 4, 4)), 4 * window));
  return {.pages = divide_up(size, page_bytes),
          .ahead = ahead,
          .window = static_cast<std::uint32_t>(std::min<std::uint64_t>(ahead, window)),
          .batch = static_cast<std::uint32_t>(std::max<std::uint64_t>(256_KiB / page_bytes, 1)),
          .history =
              static_cast<std::uint32_t>(std::clamp<std::uint64_t>(16 * frames, 64_KiB, 16_MiB))};
}

}  // namespace

Cache::Cache(std::shared_ptr<client::Region> region, const CacheOptions& options)
    : region_(std::move(region)),
      device_(options.device),
      backend_(device::backend(options.device)),
      writes_(options.mode == Mode::write),
      size_(region_->size()),
      page_bytes_(choose_page_bytes(options)),
      frame_count_(count_frames(options)),
      reach_(
          reach_of(size_, page_bytes_, options.budget / page_bytes_, region_->pool().lane_count())),
      queue_timeout_(*region_->pool().settings().queue_timeout),
      eviction_(frame_count_, frame_count_ * 3 / 4),
      heat_(frame_count_, std::max<std::uint64_t>(page_bytes_ / 16_KiB, 4)),
      watch_(*region_, Watch::Kind::cache, options.budget, page_bytes_) {
  region_->check_access(writes_);
  stats_.frame_bytes = frame_count_ * page_bytes_;
  if (page_bytes_ % backend_.granularity() == 0) {
    auto shown = backend_.allocate_shown(frame_count_, page_bytes_, size_);
    shown_ = shown.get();
    memory_ = std::move(shown);
    if (options.stable_addresses) address_ = shown_->range();
  } else if (options.stable_addresses) {
    fail(ErrorCode::invalid_argument, "stable addresses on {} need pages of {} or a multiple",
         device_.name(), format_size(backend_.granularity()));
  } else {
    memory_ = backend_.allocate(stats_.frame_bytes);
  }
  mover_ = backend_.make_mover();
  if (region_->atlas().has_rails()) {
    enrolment_.emplace(region_->shared_pool(), Buffer(memory_->data(), stats_.frame_bytes),
                       device_);
  }
  if (!options.tiers.empty())
    tiers_.emplace(device_, options.tiers, page_bytes_, region_->pool().gateways());
  if (options.prefetch) prefetcher_.emplace(reach_);
  page_of_.resize(frame_count_);
  free_.resize(frame_count_);
  std::iota(free_.rbegin(), free_.rend(), 0);
  region_->move_in(*this, false);
  try {
    thread_ = start_thread("farspan-cache", [this] { tend(); });
  } catch (const Error&) {
    region_->move_out(*this);
    throw;
  }
}

Cache::~Cache() { close(); }

std::uint64_t Cache::choose_page_bytes(const CacheOptions& options) const {
  if (options.page_bytes != 0) {
    if (!std::has_single_bit(options.page_bytes) || options.page_bytes < 4_KiB ||
        options.page_bytes > 1_GiB) {
      fail(ErrorCode::invalid_argument, "page_bytes is {}, not a power of two from 4 KiB to 1 GiB",
           options.page_bytes);
    }
    return options.page_bytes;
  }
  const std::uint64_t least = backend_.granularity();
  const std::uint64_t wanted = std::clamp(std::bit_floor(options.budget / 4096), 64_KiB, 2_MiB);
  const std::uint64_t small = std::clamp(std::bit_floor(options.budget / 16), 4_KiB, wanted);
  return options.stable_addresses || options.budget >= 4 * least ? std::max(small, least) : small;
}

std::uint64_t Cache::count_frames(const CacheOptions& options) const {
  if (options.budget < page_bytes_) {
    fail(ErrorCode::invalid_argument, "a budget of {} bytes does not hold one page of {}",
         options.budget, format_size(page_bytes_));
  }
  const std::uint64_t frames = std::min(options.budget / page_bytes_,
                                        std::max<std::uint64_t>(divide_up(size_, page_bytes_), 1));
  if (const std::uint64_t available = memory_limits().available_bytes;
      device_.is_host() && frames * page_bytes_ > available) {
    fail(ErrorCode::no_space, "a budget of {} is more than the {} that the host has available",
         format_size(options.budget), format_size(available));
  }
  return std::min<std::uint64_t>(frames, INT32_MAX);
}

void Cache::check(Range range, bool writes, Queue queue) const {
  if (range.offset > size_ || range.size > size_ - range.offset) {
    fail(ErrorCode::out_of_range,
         "{} bytes at offset {} are outside the {} bytes that a cache has of {}", range.size,
         range.offset, size_, region_->describe());
  }
  if (writes && !writes_)
    fail(ErrorCode::invalid_argument, "the cache of {} is for reading only", region_->describe());
  if (queue == nullptr) return;
  if (device_.is_host())
    fail(ErrorCode::invalid_argument, "a queue was given for a cache on the host");
  device::check_is_one_queue(queue);
  static_cast<void>(backend_.record(queue));  // Refuses a bad one while the caller can be told.
}

void Cache::check_open(bool writes) const {
  if (is_closed_)
    fail(ErrorCode::invalid_argument, "the cache of {} is closed", region_->describe());
  region_->check_access(writes);
}

void Cache::pin(Hold& hold, Queue queue, Deadline deadline) {
  check(hold.range, hold.writes, queue);
  const Extent extent = Extent::around(hold.range, page_bytes_);
  if (extent.size() > 1 && shown_ == nullptr) {
    fail(ErrorCode::invalid_argument,
         "{} bytes at offset {} cross pages of {}, and {} can only join pages of {}; raise "
         "page_bytes, or use read",
         hold.range.size, hold.range.offset, format_size(page_bytes_), device_.name(),
         format_size(backend_.granularity()));
  }
  if (!device_.is_host()) hold.queues = {queue};
  Lock lock(mutex_);
  await_turn_to_pin(lock, extent, deadline);
  Claims claims{.queue = queue};
  try {
    for (Page page = extent.first; page < extent.end; ++page) {
      claim(page, claims, page == extent.first);
      if (entries_.at(page).pins++ == 0) ++pinned_;
    }
    fill(lock, claims, hold.writes, deadline);
    check_open(hold.writes);
    if (extent.size() != 0) hold.data = show(extent) + hold.range.offset % page_bytes_;
  } catch (const std::exception&) {
    for (const Page page : claims.pages) {
      if (--entries_.at(page).pins == 0) --pinned_;
      release(page);
    }
    throw;
  }
  if (!hold.writes) return;
  for (const Page page : claims.pages) {
    ++entries_.at(page).writers;
    if (tiers_) tiers_->drop(page);
  }
  writing_holds_.insert(&hold);
  region_->count_open_chunks(1);
}

/// Returns once the pages can be claimed. The claims of reads end by themselves, but pins do not.
void Cache::await_turn_to_pin(Lock& lock, Extent extent, Deadline deadline) {
  while (true) {
    check_open(false);
    std::uint64_t unclaimed = extent.size();
    std::uint64_t unpinned = extent.size();
    bool is_outdated = false;
    for (Page page = extent.first; page < extent.end && extent.size() <= frame_count_; ++page) {
      const auto known = entries_.find(page);
      if (known == entries_.end()) continue;
      const Entry& entry = known->second;
      unclaimed -= entry.claims != 0 ? 1 : 0;
      unpinned -= entry.pins != 0 ? 1 : 0;
      is_outdated |= entry.is_outdated() && entry.claims != 0 && entry.pins == 0;
    }
    if (pinned_ + unpinned > frame_count_) {
      fail(ErrorCode::no_space,
           "cannot pin {} more of {}: pins already hold {} of the cache's {}; let some go, or "
           "raise the budget",
           format_size(unpinned * page_bytes_), region_->describe(),
           format_size(pinned_ * page_bytes_), format_size(frame_count_ * page_bytes_));
    }
    if (claimed_ + unclaimed <= frame_count_ && !is_outdated) return;
    if (released_.wait_until(lock, deadline.time().value_or(Clock::time_point::max())) ==
        std::cv_status::timeout) {
      fail(ErrorCode::timed_out, "the deadline passed while reads held the frames of {}",
           region_->describe());
    }
  }
}

void Cache::claim(Page page, Claims& claims, bool begins_access) {
  if (begins_access) claims.accesses.emplace_back(0, Found::resident);
  Entry& entry = entries_[page];
  claims.pages.push_back(page);
  Found found = Found::resident;
  if (entry.claims++ == 0) {
    ++claimed_;
    // An earlier caller's failure is not this one's.
    if (entry.load) entry.load->is_final = entry.load->is_final && !has_ended(*entry.load);
    settle(entry);
    if (entry.is_outdated()) entry.is_filled = false;
    if (!entry.is_filled) found = Found::missing;
  }
  if (entry.unused) {
    unused_.erase(*std::exchange(entry.unused, std::nullopt));
    eviction_.admit(entry.slot, page, 1, favoured_.contains(page));
    found = std::max(found, Found::prefetched);
  } else if (eviction_.holds(entry.slot)) {
    eviction_.touch(entry.slot);
  }
  ++(found == Found::missing ? stats_.misses : stats_.hits);
  claims.accesses.back() = {claims.pages.size(), std::max(claims.accesses.back().second, found)};
}

void Cache::release(Page page) noexcept {
  Entry& entry = entries_.at(page);
  if (--entry.claims != 0) return;
  --claimed_;
  if (entry.slot == kNoFrame) entries_.erase(page);
  released_.notify_all();
  if (has_ended_ && claimed_ == 0) free_memory();
}

/// Returns, with the lock, once every page has its bytes and, if the caller `writes`, none is being
/// stored.
void Cache::fill(Lock& lock, const Claims& claims, bool writes, Deadline deadline) {
  const Clock::time_point limit = deadline.time().value_or(Clock::time_point::max());
  std::optional<Clock::time_point> since;
  // A miss is a wait also where the caller copies the page itself, from shared memory.
  std::optional<Watch::Wait> wait;
  if (std::any_of(claims.accesses.begin(), claims.accesses.end(),
                  [](const auto& access) { return access.second == Found::missing; }))
    watch_.begin_wait(wait, Clock::now());
  for (std::size_t ready = 0;;) {
    const std::span<const Page> rest = std::span(claims.pages).subspan(ready);
    const bool is_pressed = since && Clock::now() - *since >= kPressedAfter;
    const bool have_frames = start_loads(rest, Priority::demand, is_pressed);
    if (!since) observe(claims);
    std::optional<Load> awaited;
    for (; ready < claims.pages.size(); ++ready) {
      Entry& entry = entries_.at(claims.pages[ready]);
      settle(entry);
      if (entry.load && has_ended(*entry.load) && entry.load->is_final && entry.load->transfer)
        entry.load->transfer->check();
      if (entry.load) awaited = *entry.load;
      if (entry.load || !entry.is_filled) break;
    }
    if (ready == claims.pages.size()) {
      if (writes) reap_stores();
      for (std::size_t i = 0; writes && i < ready; ++i) {
        if (const auto& store = entries_.at(claims.pages[i]).store) awaited = {store};
      }
      wait.reset();
      if (!awaited && !await_other_queues(lock, claims, deadline)) return;
    }
    const Clock::time_point now = Clock::now();
    if (!since) since = now;
    if (now >= limit)
      fail(ErrorCode::timed_out, "the deadline passed after {} while a cache waited for {}",
           format_duration(now - *since), region_->describe());
    if (!have_frames) {
      wait.reset();  // Kernels may hold the frames, and then nothing waits for the pool.
      await_frame(lock, *since, limit);
    } else if (awaited) {
      if (!wait && ready != claims.pages.size()) watch_.begin_wait(wait, now);
      await(lock, *awaited, limit);
    }
    stats_.waited += Clock::now() - now;
    check_open(false);
  }
}

/// A page that has been evicted has what a pin wrote, so one that has stayed must have it too.
/// Returns whether it let go of the lock.
bool Cache::await_other_queues(Lock& lock, const Claims& claims, Deadline deadline) {
  if (device_.is_host()) return false;
  std::vector<std::shared_ptr<device::Event>> writes;
  for (const Page page : claims.pages) {
    for (const Use& use : entries_.at(page).uses) {
      if (use.queue != claims.queue && use.end_of_writes && !use.end_of_writes->fired())
        writes.push_back(use.end_of_writes);
    }
  }
  if (writes.empty()) return false;
  AllOf all(std::move(writes));
  lock.unlock();
  try {
    paging::await(all, deadline.time().value_or(Clock::now() + queue_timeout_));
  } catch (const Error&) {
    lock.lock();
    throw;
  }
  lock.lock();
  return true;
}

void Cache::observe(const Claims& claims) {
  if (!prefetcher_) return;
  std::size_t first = 0;
  for (const auto& [end, found] : claims.accesses) {
    const auto pages = std::span(claims.pages).subspan(first, end - first);
    first = end;
    for (const Page page : prefetcher_->observe(pages, found).pages()) {
      if (!entries_.contains(page)) wishes_.push_back({page, false});
    }
  }
  if (wishes_.empty()) return;
  fetch_wishes();
  if (!wishes_.empty()) has_work_.notify_one();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the lock that guards the original is let go.
void Cache::await(Lock& lock, Load load, Clock::time_point limit) {
  lock.unlock();
  load.transfer ? static_cast<void>(load.transfer->wait_until(limit))
                : tiers_->conveyor().wait_until(load.ticket, limit);
  lock.lock();
}

void Cache::await_frame(Lock& lock, Clock::time_point since, Clock::time_point limit) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point soon = std::min(limit, now + 1ms);
  const bool is_stuck = retiring_.empty() && storing_.empty();
  if (is_stuck && failure_ && failed_at_ >= since) {
    if (evict_one(true)) return;
    fail(failure_->code(), "a cache is full of changed pages that cannot be stored: {}",
         failure_->what());
  }
  if (limit == Clock::time_point::max() && now - since >= queue_timeout_) {
    fail(ErrorCode::timed_out,
         "kernels have kept the frames of a cache for {}; raise queue-timeout if that is normal",
         format_duration(now - since));
  }
  ++waiting_for_frames_;
  if (is_stuck) {
    released_.wait_until(lock, std::min(limit, now + poll_pause(now - since)));
  } else {
    await(lock,
          retiring_.empty() ? Load{entries_.at(storing_.front()).store}
                            : Load{.ticket = retiring_.front().second},
          soon);
  }
  --waiting_for_frames_;
}

std::byte* Cache::show(Extent extent) {
  if (extent.size() == 1 && address_ == nullptr) return frame(entries_.at(extent.first).slot);
  for (Page page = extent.first; page < extent.end; ++page) {
    Entry& entry = entries_.at(page);
    if (entry.is_shown) continue;
    shown_->show(entry.slot, page * page_bytes_);
    entry.is_shown = true;
    ++shown_count_;
  }
  return shown_->range() + extent.first * page_bytes_;
}

void Cache::use_in(Hold& hold, Queue queue) {
  check({}, false, queue);
  if (device_.is_host()) return;
  const Lock lock(mutex_);
  if (std::count(hold.queues.begin(), hold.queues.end(), queue) == 0) hold.queues.push_back(queue);
}

void Cache::commit(Hold& hold) {
  const Lock lock(mutex_);
  if (writing_holds_.contains(&hold)) note_changes(hold, true);
}

void Cache::let_go(Hold& hold) noexcept {
  const Lock lock(mutex_);
  const bool writes = writing_holds_.erase(&hold) != 0;
  note_changes(hold, writes);
  const Extent extent = Extent::around(hold.range, page_bytes_);
  for (Page page = extent.first; page < extent.end; ++page) {
    Entry& entry = entries_.at(page);
    if (hold.writes) --entry.writers;
    if (--entry.pins == 0) --pinned_;
    if (entry.pins == 0 && entry.is_shown && device_.is_host() && shown_count_ > kMostShownOnHost) {
      try {
        hide(page, entry);
      } catch (const Error&) {  // Its eviction tries again.
      }
    }
    release(page);
  }
  // Only now, so that a flush that follows is sure to cover the change.
  if (writes) region_->count_open_chunks(-1);
}

/// Takes note of the kernels that may be using a pin, and of what they may have written.
void Cache::note_changes(const Hold& hold, bool writes) noexcept {
  const Extent extent = Extent::around(hold.range, page_bytes_);
  for (Queue queue : hold.queues) {
    std::shared_ptr<device::Event> event;
    try {
      event = backend_.record(queue);
    } catch (const std::exception&) {
      // Nothing tells when its kernels end, so the frames can be neither stored nor reused.
      event = std::make_shared<Unknowable>(current_error());
    }
    for (Page page = extent.first; page < extent.end; ++page) {
      std::vector<Use>& uses = entries_.at(page).uses;
      if (uses.size() >= kMostUses)
        std::erase_if(uses, [](const Use& use) { return has_surely_fired(*use.end); });
      auto own = std::find_if(uses.begin(), uses.end(),
                              [queue](const Use& use) { return use.queue == queue; });
      if (own == uses.end()) own = uses.insert(own, {queue});
      own->end = event;
      if (writes) own->end_of_writes = event;
    }
  }
  for (Page page = extent.first; writes && page < extent.end; ++page) {
    Entry& entry = entries_.at(page);
    const std::uint64_t start = page * page_bytes_;
    const std::uint64_t from = std::max(hold.range.offset, start) - start;
    const std::uint64_t to = std::min(hold.range.offset + hold.range.size - start, page_bytes_);
    if (!entry.is_dirty()) {
      entry.dirty_from = from;
      dirty_.emplace(entry.dirty_since = Clock::now(), page);
      if (dirty_.size() == 1 || dirty_.size() == most_dirty() + 1) has_work_.notify_one();
    }
    entry.dirty_from = std::min(entry.dirty_from, from);
    entry.dirty_to = std::max(entry.dirty_to, to);
  }
}

void Cache::hint(Hint hint, Range range) {
  check(range, false, nullptr);
  const Lock lock(mutex_);
  check_open(false);
  Extent extent = Extent::around(range, page_bytes_);
  if (hint == Hint::will_need) {
    extent.end = std::min(extent.end, extent.first + std::max<std::uint64_t>(frame_count_ / 2, 1));
    for (Page page = extent.first; page < extent.end; ++page) wishes_.push_back({page, true});
    fetch_wishes();
    return has_work_.notify_one();
  }
  if (hint == Hint::done_with) extent = Extent::within(range, page_bytes_, size_);
  hint == Hint::done_with ? favoured_.remove(extent) : favoured_.add(extent);
  const auto apply = [&](Page page, Entry& entry) {
    if (!eviction_.holds(entry.slot)) return;
    if (hint == Hint::done_with) {
      eviction_.demote(entry.slot);
      if (entry.is_dirty() && entry.writers == 0) start_store(page, entry);
    } else {
      eviction_.forget(entry.slot);
      eviction_.admit(entry.slot, page, 1, true);
    }
  };
  if (extent.size() < entries_.size()) {
    for (Page page = extent.first; page < extent.end; ++page) {
      if (const auto known = entries_.find(page); known != entries_.end())
        apply(page, known->second);
    }
    return;
  }
  for (auto& [page, entry] : entries_) {
    if (extent.contains(page)) apply(page, entry);
  }
}

CacheStats Cache::stats() const {
  const Lock lock(mutex_);
  CacheStats stats = stats_;
  if (tiers_) stats.tiers = tiers_->stats();
  return stats;
}

void Cache::close() noexcept {
  std::call_once(closing_, [this] {
    Lock lock(mutex_);
    is_closed_ = true;
    has_work_.notify_one();
    released_.notify_all();
    for (const auto& [page, entry] : entries_) {
      if (entry.load && entry.load->transfer) entry.load->transfer->cancel();
    }
    reap_stores();
    for (const Hold* hold : writing_holds_) note_changes(*hold, true);
    write_back_all({});
    region_->count_open_chunks(-static_cast<int>(std::exchange(writing_holds_, {}).size()));
    for (; !storing_.empty(); reap_stores()) {
      await(lock, {entries_.at(storing_.front()).store}, Clock::time_point::max());
    }
    if (!dirty_.empty()) loss_ = failure_;
    lock.unlock();
    thread_.join();
    region_->move_out(*this);
    lock.lock();
    has_ended_ = true;
    if (claimed_ == 0) free_memory();
  });
}

void Cache::free_memory() noexcept {
  std::vector<std::shared_ptr<device::Event>> uses;
  for (const auto& [page, entry] : entries_) {
    for (const Use& use : entry.uses) uses.push_back(use.end);
  }
  if (tiers_) stats_.tiers = tiers_->stats();
  for (TierStats& tier : stats_.tiers) tier.used_bytes = 0;
  tiers_.reset();
  enrolment_.reset();
  if (!await_last_use(AllOf(std::move(uses)), queue_timeout_)) static_cast<void>(memory_.release());
  memory_.reset();
  stats_.frame_bytes = 0;
}

}  // namespace farspan::paging
