#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "base/descriptor.hpp"
#include "base/pages.hpp"
#include "node/recent_writes.hpp"
#include "node/spill_file.hpp"
#include "protocol/messages.hpp"
#include "transport/rdma/memory.hpp"

namespace farspan::node {

/// Throws what a request for a slab that the node does not have fails with.
[[noreturn]] void fail_gone();

/// One node's piece of one region: a memfd of blocks followed by their trailers. Thread-safe.
///
/// A range of blocks given to any call lies within one group (protocol::kGroupBlocks). Errors say
/// what happened but not where; the caller adds the node's name.
///
/// While it is spilled its memfd is all holes, and calls wait for the disk. Threads that serve
/// other slabs too use the calls that end in `_in_ram`, and those that never wait.
class Slab {
 public:
  /// Its blocks are zeros that nobody has written, or missing until they are installed.
  enum class Start { unwritten, blank };
  enum class Tier { ram, disk };

  struct Site {
    /// Where its memory comes from, while there is any.
    std::optional<unsigned> numa_node;
    /// If set, its NICs may read the slab.
    const transport::rdma::Fabric* fabric = nullptr;
    /// Otherwise a slab that cannot be registered is kept, and served through the node.
    bool needs_fabric = false;
    /// If set, the slab can be spilled.
    SpillDisk* disk = nullptr;
  };

  /// A write that has been admitted, and whose blocks a NIC is putting in place. All else that
  /// needs these blocks waits until it ends. However it ends, the blocks that have arrived intact
  /// get their trailers.
  class Landing {
   public:
    Landing(Slab& slab, std::uint32_t block, std::span<const std::byte> trailers)
        : slab_(slab), block_(block), trailers_(trailers) {}
    Landing(const Landing&) = delete;
    Landing& operator=(const Landing&) = delete;
    /// The NIC has stopped.
    ~Landing() { settle(false); }

    [[nodiscard]] std::byte* data() const { return slab_.data(block_); }
    [[nodiscard]] const transport::rdma::Registered& keys() const { return *slab_.granted_blocks_; }
    /// Throws unless all have arrived.
    void finish();

   private:
    bool settle(bool has_arrived);

    Slab& slab_;
    const std::uint32_t block_;
    std::span<const std::byte> trailers_;  // Empty once it has ended.
  };

  /// Takes all its room now. `before_step` is told how many bytes of RAM are still to come, and may
  /// throw to give up.
  Slab(const protocol::SlabOrder& order, Start start, Tier tier, const Site& site,
       const std::function<void(std::uint64_t)>& before_step);

  [[nodiscard]] std::uint64_t region() const { return place_.region; }
  [[nodiscard]] const std::string& owner() const { return owner_; }
  [[nodiscard]] bool is_readable_by(const std::string& tenant) const;
  /// Takes it over unless it is out of date, and revokes the grants of those who have been dropped.
  void share(const protocol::Sharing& sharing);
  /// 0 once it has been freed.
  [[nodiscard]] std::uint32_t blocks() const { return blocks_.load(std::memory_order_acquire); }
  /// The blocks that it was made with, which fix where the trailers are.
  [[nodiscard]] std::uint32_t capacity() const { return capacity_; }
  /// Opened for reading only.
  [[nodiscard]] int fd() const { return file_.get(); }

  /// Starts loading a block and its trailer into the cache, if there is such a block.
  void prefetch(std::uint32_t block) const {
    if (block < capacity_) codec::prefetch(data(block), trailers(block));
  }

  /// False while blocks are missing for a good reason.
  [[nodiscard]] bool is_filled() const { return is_filled_; }
  void mark_filled() { is_filled_ = true; }

  /// How much clients say that they use it. Each cooling takes an eighth off.
  [[nodiscard]] std::uint64_t heat() const { return heat_; }
  void warm(std::uint64_t uses) { heat_ += std::min(uses, kMaxUses) * kHeatOfUse; }
  void cool() { heat_ -= heat_ / 8; }

  enum class Part { trailers, all, trailers_verified, all_verified };
  /// Copies trailers, and then the blocks if asked, to `out`. No write is half seen. When it
  /// verifies, a block that does not match gets a zero trailer there, and it returns false.
  bool read(std::uint32_t block, std::uint32_t count, Part part, std::byte* out);

  /// Installs the trailers and blocks at `in`, or refuses and changes nothing.
  void write(std::uint32_t epoch, std::uint32_t block, std::uint32_t count, const std::byte* in);

  // The same two and `install`, but while it is spilled they do nothing, and return nothing or
  // false.
  [[nodiscard]] std::optional<bool> read_in_ram(std::uint32_t block, std::uint32_t count, Part part,
                                                std::byte* out);
  [[nodiscard]] bool write_in_ram(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                                  const std::byte* in);
  [[nodiscard]] std::optional<bool> install_in_ram(std::uint32_t epoch, std::uint32_t block,
                                                   std::span<const codec::Trailer> fresh,
                                                   const std::byte* blocks_in);

  /// Verifies a block, and fills `out` from `offset` in it. Returns as `read_in_ram` does.
  [[nodiscard]] std::optional<bool> read_part_in_ram(std::uint32_t block, std::size_t offset,
                                                     std::span<std::byte> out);

  // These two never wait. They return false or null while another write is landing there, and while
  // it is spilled.
  [[nodiscard]] bool try_write(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                               const std::byte* in);
  /// Refuses as `write` does. The slab and `trailers` outlive the result.
  [[nodiscard]] std::unique_ptr<Landing> admit(std::uint32_t epoch, std::uint32_t block,
                                               std::span<const std::byte> trailers);

  [[nodiscard]] bool is_registered() const { return is_registered_ && !is_spilled(); }
  /// For that tenant's queue pairs, and only where there is a fabric. The first for one who is not
  /// its owner takes a while. Throws `unavailable` while it is spilled.
  [[nodiscard]] protocol::RdmaGrant grant(const std::string& tenant);

  /// A write by repair, which read these blocks once their slabs were fenced with `epoch`. It
  /// passes over those with a zero trailer, and those that the slab has in a later version. Returns
  /// whether none of them is missing now.
  bool install(std::uint32_t epoch, std::uint32_t block, std::span<const codec::Trailer> fresh,
               const std::byte* blocks_in);

  /// Once this returns, no write of an earlier epoch lands.
  void fence(std::uint32_t epoch);

  /// Gives the memory beyond `blocks` back to the system, also where clients still map it. All
  /// grants so far are revoked.
  void shrink(std::uint32_t blocks);

  /// From the start of a move to the disk until the end of the move back.
  [[nodiscard]] bool is_spilled() const { return is_spilled_.load(std::memory_order_acquire); }

  /// When a client last used it, as far as its node knows. Kept only where it can be spilled.
  [[nodiscard]] Clock::time_point used_at() const {
    return used_at_.load(std::memory_order_relaxed);
  }
  void note_use();
  /// What clients' requests have cost the disk, in bytes, and when the first of them came.
  [[nodiscard]] std::uint64_t demand() const { return demand_; }
  [[nodiscard]] Clock::time_point demand_since() const { return demand_since_; }
  void note_demand(std::uint32_t block, std::uint32_t count);
  void forget_demand() { demand_ = 0; }

  // Only one of these four runs at a time. Requests go on during a move. If it throws, or
  // `before_step` does, the slab stays where it was.

  /// Gives up its RAM once the disk has a verified copy. Returns false if this is a bad moment.
  bool spill(const std::function<void()>& before_step);
  void bring_back(const std::function<void()>& before_step);
  /// Frees the pages that clients have brought into being by reading the holes of a spilled slab.
  void sweep();
  void flush_strays();

 private:
  static constexpr std::size_t kLatches = 16;
  static constexpr std::uint64_t kHeatOfUse = 1024;
  static constexpr std::uint64_t kMaxUses = 1024;

  /// Where a range of blocks starts: in the memfd, or in the image of a group.
  struct View {
    codec::Trailer* trailers;
    std::byte* data;
  };
  /// Fills the image from the file, and returns as SpillFile::load does.
  using Load = std::function<std::optional<std::string>(DiskQueue&)>;

  using Lock = std::unique_lock<std::mutex>;
  using DiskLock = std::unique_lock<std::timed_mutex>;
  using Locks = std::array<DiskLock, kLatches>;
  struct Latch {
    std::mutex mutex;  // Guards the rest, and the blocks that are not landing.
    std::condition_variable landed;
    /// The first block and the end of each landing.
    std::vector<std::pair<std::uint32_t, std::uint32_t>> landings;
    /// Blocks that a landing has damaged. Their writer is likely to send them again by `until`.
    struct Spoilage {
      std::uint32_t first, end;
      Clock::time_point until;
    };
    std::vector<Spoilage> spoiled;
    /// While there are any, nothing more is admitted.
    unsigned waiters = 0;

    [[nodiscard]] bool is_clear(std::uint32_t block, std::uint32_t count) const;
    void await_clear(Lock& lock, std::uint32_t block, std::uint32_t count);
    /// Until when the blocks are worth waiting for, if they are spoiled.
    [[nodiscard]] std::optional<Clock::time_point> spoiled_until(std::uint32_t block,
                                                                 std::uint32_t count) const;
    void note_rewritten(std::uint32_t block, std::uint32_t count);
  };

  [[nodiscard]] Latch& latch(std::uint32_t block) {
    return latches_[block / protocol::kGroupBlocks % latches_.size()];
  }
  /// It holds nothing if the slab is spilled.
  [[nodiscard]] Lock lock_range(std::uint32_t block, std::uint32_t count);
  void check_range(std::uint32_t block, std::uint32_t count) const;
  bool copy_out(View view, std::uint32_t block, std::uint32_t count, Part part,
                std::byte* out) const;
  void check_write(View view, std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                   const std::byte* fresh_trailers) const;
  void store(View view, std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
             const std::byte* in);
  bool merge(View view, std::uint32_t epoch, std::uint32_t block,
             std::span<const codec::Trailer> fresh, const std::byte* blocks_in);
  void register_memory(bool must);
  void deregister_memory();
  void check_registered() const;
  [[nodiscard]] std::byte* data(std::size_t block) const {
    return memory_.data() + block * codec::kBlockBytes;
  }
  [[nodiscard]] codec::Trailer* trailers(std::size_t block) const {
    return reinterpret_cast<codec::Trailer*>(data(capacity_)) + block;
  }
  [[nodiscard]] View view_of(std::uint32_t block) const { return {trailers(block), data(block)}; }
  void wait_for_requests();
  void populate(std::uint32_t block, std::uint32_t count);
  /// Leaves zeros, and returns whether it also freed the memory.
  bool punch(std::size_t from, std::size_t to);

  // In slab_spill.cpp. The first four return nothing or false unless the slab is spilled.
  std::optional<bool> read_spilled(std::uint32_t block, std::uint32_t count, Part part,
                                   std::byte* out);
  bool write_spilled(std::uint32_t epoch, std::uint32_t block, std::uint32_t count,
                     const std::byte* in);
  std::optional<bool> install_spilled(std::uint32_t epoch, std::uint32_t block,
                                      std::span<const codec::Trailer> fresh,
                                      const std::byte* blocks_in);
  bool change_spilled(std::uint32_t block, std::uint32_t count, const Load& load,
                      const std::function<void(View)>& change);
  [[nodiscard]] std::timed_mutex& disk_latch(std::uint32_t block) {
    return disk_latches_[block / protocol::kGroupBlocks % kLatches];
  }
  [[nodiscard]] Locks lock_disk_latches();
  /// For threads that other slabs need too. Throws `unavailable` rather than wait for a hung disk.
  [[nodiscard]] DiskLock lock_unless_hung(std::timed_mutex& latch) const;
  /// Of the group that has `block`; 0 if that has been cut off.
  [[nodiscard]] std::uint32_t group_size(std::uint32_t block) const;
  [[nodiscard]] static View view_of(const DiskQueue& queue, std::uint32_t block);
  [[nodiscard]] bool is_intact(View view, std::uint32_t block, std::uint32_t count) const;
  void copy_to_image(DiskQueue& queue, std::uint32_t block, std::uint32_t count) const;
  void copy_from_image(const DiskQueue& queue, std::uint32_t block, std::uint32_t count);
  void start_on_disk(const std::function<void()>& before_step);
  void settle_in_ram();
  void settle_on_disk();

  const codec::Place place_;
  const std::string owner_;
  mutable std::mutex sharing_mutex_;
  protocol::Sharing sharing_;  // Guarded by `sharing_mutex_`.
  const std::uint32_t capacity_;
  std::atomic<std::uint32_t> blocks_;
  std::atomic<std::uint32_t> epoch_;
  /// The latest that any write has had.
  std::atomic<std::uint32_t> written_epoch_{0};
  std::atomic<bool> is_filled_;
  std::atomic<std::uint64_t> heat_{kHeatOfUse};
  Pages memory_;
  Descriptor file_;
  std::array<Latch, kLatches> latches_;  // By group, modulo their number.

  const transport::rdma::Fabric* const fabric_;
  /// Two, because a slab that is cut down has a hole between them. They change under an exclusive
  /// lock, and only while nothing is landing.
  std::shared_mutex grant_mutex_;
  std::atomic<bool> is_registered_{false};
  std::optional<transport::rdma::Registered> granted_blocks_;
  std::optional<transport::rdma::Registered> granted_trailers_;
  /// The same in the domain of a tenant that it is shared with.
  struct GuestKeys {
    transport::rdma::Registered blocks, trailers;
  };
  std::mutex guests_mutex_;  // Comes after `grant_mutex_`.
  std::map<std::string, std::unique_ptr<GuestKeys>> guests_;

  SpillDisk* const disk_;
  /// While it is spilled these guard the blocks, in place of `latches_`. They are held across disk
  /// I/O, so no serving thread takes them, and they come before all other locks.
  std::array<std::timed_mutex, kLatches> disk_latches_;
  /// These two change under all of them.
  std::atomic<bool> is_spilled_{false};
  std::unique_ptr<SpillFile> spill_file_;
  /// By group, from its first spill on. They change only under a disk latch, while it is spilled.
  std::vector<RecentWrites> recent_writes_;
  std::atomic<bool> keeps_its_pages_{false};
  /// The blocks before these are in RAM, and in the file. A move raises one of them group by group.
  std::atomic<std::uint32_t> end_in_ram_;
  std::atomic<std::uint32_t> end_on_disk_{0};
  std::atomic<Clock::time_point> used_at_{Clock::now()};
  std::atomic<std::uint64_t> demand_{0};
  std::atomic<std::uint32_t> demand_end_{UINT32_MAX};
  std::atomic<Clock::time_point> demand_since_{};
};

}  // namespace farspan::node
