#pragma once

#include <deque>
#include <set>

#include "client/enrolment.hpp"
#include "client/region.hpp"
#include "paging/extent.hpp"
#include "paging/heat.hpp"
#include "paging/prefetcher.hpp"
#include "paging/tiers.hpp"
#include "paging/uses.hpp"
#include "paging/watch.hpp"

namespace farspan::paging {

/// The state behind a public Cache and its pins. Thread-safe.
///
/// A caller first claims all its pages at once, which fails unless all claims together fit the
/// frames. Every claim is then sure of a frame, so callers cannot wait for each other in a circle.
class Cache final : client::Lodger {
 public:
  /// One pin.
  struct Hold {
    Range range;
    bool writes = false;
    /// Guarded by the cache's mutex.
    std::vector<Queue> queues{};
    std::byte* data = nullptr;
  };

  Cache(std::shared_ptr<client::Region> region, const CacheOptions& options);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache();

  [[nodiscard]] bool is_inherited() const { return region_->is_inherited(); }
  [[nodiscard]] std::uint64_t page_bytes() const { return page_bytes_; }
  [[nodiscard]] std::byte* address() const { return address_; }

  /// If it returns, `hold` must stay where it is until `let_go`.
  void pin(Hold& hold, Queue queue, Deadline deadline);
  void use_in(Hold& hold, Queue queue);
  void commit(Hold& hold);
  void let_go(Hold& hold) noexcept;
  void gather(std::span<const ReadItem> items, Queue queue, Deadline deadline);
  void hint(Hint hint, Range range);
  [[nodiscard]] CacheStats stats() const;
  void close() noexcept;
  /// After `close`: why changes could not be stored, if any could not.
  [[nodiscard]] const std::optional<Error>& loss() const { return loss_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Slot = Eviction::Slot;
  static constexpr Slot kNoFrame = UINT32_MAX;

  /// Fills frames, from the pool or from a tier.
  struct Load {
    std::shared_ptr<client::Operation> transfer{};
    Conveyor::Ticket ticket = 0;
    /// If it fails, so do those who wait for it. After any other they try for themselves.
    bool is_final = false;
    std::uint32_t pages = 0;
  };
  struct Unused {
    Page page = 0;
    /// The count of evictions when it was fetched.
    std::uint64_t since = 0;
  };
  /// The latest kernels of one queue that may be using a frame.
  struct Use {
    Queue queue = nullptr;
    std::shared_ptr<device::Event> end{};
    /// Of those among them that write, if any do.
    std::shared_ptr<device::Event> end_of_writes{};
  };
  struct Entry {
    Slot slot = kNoFrame;
    std::uint32_t claims = 0, pins = 0, writers = 0;
    /// The frame has the page's bytes, or will have once `load` has succeeded.
    bool is_filled = false;
    /// The region was refreshed after it was filled.
    bool is_stale = false;
    bool is_shown = false;
    std::shared_ptr<Load> load{};
    /// Set while it has been fetched on a forecast and not used.
    std::optional<std::list<Unused>::iterator> unused{};
    /// The bytes of the page that the pool may not have. They stay so until `store` has succeeded.
    std::uint64_t dirty_from = 0, dirty_to = 0;
    Clock::time_point dirty_since{};
    std::shared_ptr<client::Operation> store{};
    std::vector<Use> uses{};

    [[nodiscard]] bool is_dirty() const { return dirty_from != dirty_to; }
    /// It is to be filled afresh as soon as nobody has a claim to it.
    [[nodiscard]] bool is_outdated() const { return is_stale && !is_dirty() && writers == 0; }
  };
  struct Wish {
    Page page = 0;
    bool is_hinted = false;
  };
  /// The pages that one caller has claimed, in the order of its accesses.
  struct Claims {
    Queue queue = nullptr;
    std::vector<Page> pages{};
    /// For each access, where its pages end, and what was found of them.
    std::vector<std::pair<std::size_t, Found>> accesses{};
  };

  // cache.cpp: setting up, and what callers do.
  [[nodiscard]] std::uint64_t choose_page_bytes(const CacheOptions& options) const;
  [[nodiscard]] std::uint64_t count_frames(const CacheOptions& options) const;
  void check(Range range, bool writes, Queue queue) const;
  void check_open(bool writes) const;
  void await_turn_to_pin(Lock& lock, Extent extent, Deadline deadline);
  void claim(Page page, Claims& claims, bool begins_access);
  void release(Page page) noexcept;
  void fill(Lock& lock, const Claims& claims, bool writes, Deadline deadline);
  [[nodiscard]] bool await_other_queues(Lock& lock, const Claims& claims, Deadline deadline);
  void observe(const Claims& claims);
  void await(Lock& lock, Load load, Clock::time_point limit);
  void await_frame(Lock& lock, Clock::time_point since, Clock::time_point limit);
  [[nodiscard]] std::byte* show(Extent extent);
  void note_changes(const Hold& hold, bool writes) noexcept;
  void free_memory() noexcept;

  // cache_frames.cpp: filling and evicting.
  [[nodiscard]] std::byte* frame(Slot slot) const { return memory_->data() + slot * page_bytes_; }
  [[nodiscard]] bool has_ended(const Load& load);
  void settle(Entry& entry);
  bool start_loads(std::span<const Page> pages, Priority priority, bool is_pressed);
  void start_transfer(std::vector<client::Item>& items, std::vector<Entry*>& entries,
                      Priority priority);
  [[nodiscard]] bool take_frame(Page page, Entry& entry, std::span<const Page> rest,
                                bool is_pressed);
  bool evict_unused(std::uint64_t least_age);
  bool evict_one(bool is_pressed);
  [[nodiscard]] bool is_idle(Entry& entry);
  void hide(Page page, Entry& entry);
  void retire(Page page);
  void fetch_wishes();

  // cache_writing.cpp
  void start_write_backs(Deadline deadline) override;
  void drop_clean() override;
  void write_back_all(Deadline deadline);
  [[nodiscard]] bool may_store() const;
  /// Beyond this many dirty pages, the oldest are stored at once.
  [[nodiscard]] std::size_t most_dirty() const { return frame_count_ / 2; }
  void start_store(Page page, Entry& entry);
  void store_snapshot(Page page, Entry& entry, Deadline deadline);
  void mark_stored(Page page, Entry& entry);
  void reap_stores();
  void note_failure(const Error& error);
  [[nodiscard]] static std::unique_ptr<device::Event> after_uses(std::span<Entry* const> entries);
  void tend();
  Duration write_back_old();

  // cache_reading.cpp
  [[nodiscard]] bool goes_around(Lock& lock, Page page, bool is_small, Claims& claims,
                                 std::vector<ReadItem>& parts, Deadline deadline);
  void copy_out(Lock& lock, Claims& claims, std::vector<ReadItem>& parts, Deadline deadline);

  const std::shared_ptr<client::Region> region_;
  const Device device_;
  device::Backend& backend_;
  const bool writes_;
  const std::uint64_t size_;
  const std::uint64_t page_bytes_;
  const std::uint64_t frame_count_;
  const Reach reach_;
  const Duration queue_timeout_;
  std::byte* address_ = nullptr;

  std::mutex mover_mutex_;  // Guards the next. `mutex_` is never taken under it.
  std::unique_ptr<device::Mover> mover_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable released_, has_work_;
  std::unique_ptr<device::Memory> memory_;
  device::ShownMemory* shown_ = nullptr;  // The same, if its frames can be shown.
  std::uint64_t shown_count_ = 0;
  std::optional<client::Enrolment> enrolment_;
  std::optional<Tiers> tiers_;

  std::unordered_map<Page, Entry> entries_;
  std::vector<Page> page_of_;  // By slot.
  std::vector<Slot> free_;
  /// Frames whose last page is still stepping down.
  std::deque<std::pair<Slot, Conveyor::Ticket>> retiring_;
  /// Pages with claims, and those of them with pins.
  std::uint64_t claimed_ = 0, pinned_ = 0;
  unsigned waiting_for_frames_ = 0;
  std::set<Hold*> writing_holds_;

  Eviction eviction_;
  std::uint64_t evictions_ = 0;
  std::optional<Prefetcher> prefetcher_;
  Heat heat_;
  Watch watch_;
  PageSet favoured_;
  std::list<Unused> unused_;  // Oldest first.
  std::deque<Wish> wishes_;
  std::deque<std::shared_ptr<Load>> loads_ahead_;
  std::uint64_t pages_ahead_ = 0;

  std::set<std::pair<Clock::time_point, Page>> dirty_;  // By when they became so.
  std::vector<Page> storing_;
  std::optional<Error> failure_;
  Clock::time_point failed_at_{};

  CacheStats stats_;
  /// From the start of `close`, and from its end.
  bool is_closed_ = false, has_ended_ = false;
  std::optional<Error> loss_;
  std::once_flag closing_;
  std::thread thread_;
};

}  // namespace farspan::paging
