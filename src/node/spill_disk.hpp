#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "base/descriptor.hpp"
#include "base/settings.hpp"
#include "control/routine.hpp"
#include "farspan/error.hpp"
#include "node/disk_queue.hpp"
#include "node/workers.hpp"

namespace farspan::node {

/// A node's `--spill` folder, which it has to itself, and the state of the disk under it.
/// Thread-safe.
class SpillDisk {
 public:
  /// The use of one of the disk's queues. Its holder must wait for nothing but the disk.
  class Turn {
   public:
    /// Waits until one is free.
    explicit Turn(SpillDisk& disk);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    DiskQueue& operator*() const { return *queue_; }
    DiskQueue* operator->() const { return queue_; }

   private:
    SpillDisk& disk_;
    DiskQueue* queue_ = nullptr;
  };

  /// Locks the folder and tries it out. Throws if it is of no use, and logs what it does without.
  explicit SpillDisk(const NodeSettings& settings);

  /// The bytes that the node lends there.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_direct() const { return is_direct_; }
  /// For the log.
  [[nodiscard]] std::string describe() const;

  /// A file of zeros, with its room set aside. It has no name, so it ends with the process at the
  /// latest. Throws no_space, and notes the problem.
  [[nodiscard]] Descriptor make_file(std::uint64_t bytes);

  /// Runs a request that waits for the disk, and that holds `bytes` until it ends. Exactly one of
  /// `refuse` and the result of `task` is called: `refuse` if the task throws or the disk hangs.
  /// The task may be running even then.
  using Finish = std::function<void()>;
  using Refuse = std::function<void(const Error&)>;
  void submit(std::size_t bytes, std::function<Finish()> task, Refuse refuse);
  /// Whether requests hold so much that each caller should await its own before it sends more.
  [[nodiscard]] bool is_crowded() const { return held_bytes_ > kCrowdedBytes; }
  /// Throws `unavailable` while the disk has kept a queue waiting for seconds.
  void check_not_hung() const;
  [[nodiscard]] bool is_hung() const {
    const std::lock_guard lock(mutex_);
    return hang().has_value();
  }
  /// Drops the tasks that have not started, and waits for the rest. No more may come.
  void stop();

  /// From now on the disk takes no slabs, until `try_again` finds it well. Returns the problem.
  std::string note_problem(std::string_view action, int number);
  /// Names the disk. Empty if it has none.
  [[nodiscard]] std::string problem() const;
  void try_again();

  /// Strays are pages that the disk would not take, and that wait in RAM.
  void count_strays(std::int64_t pages) { strays_ += pages; }
  [[nodiscard]] bool has_strays() const { return strays_ != 0; }
  [[nodiscard]] bool has_room_for_strays() const { return strays_ < kMostStrays; }

 private:
  static constexpr std::size_t kQueues = 8;
  static constexpr std::int64_t kMostStrays = 4_MiB / codec::kBlockBytes;

  static constexpr std::size_t kCrowdedBytes = 24_MiB;

  [[nodiscard]] std::optional<Error> hang() const;
  void refuse_if_hung();
  /// Nothing if that request has been refused.
  std::optional<Refuse> take_request(std::uint64_t number);
  void lock_folder();
  void choose_ways();
  [[nodiscard]] int open_nameless() const;
  /// These two return 0 or an errno value.
  int create(std::uint64_t bytes, Descriptor& file) const;
  int try_out(std::uint64_t bytes);

  const std::string name_;
  Descriptor folder_;
  std::uint64_t size_ = 0;
  bool is_direct_ = true;
  bool has_rings_ = true;
  bool sets_room_aside_ = true;
  std::atomic<std::int64_t> strays_{0};
  std::atomic<std::size_t> held_bytes_{0};
  std::array<DiskQueue, kQueues> queues_;

  mutable std::mutex mutex_;  // Guards this group.
  std::condition_variable freed_;
  std::vector<DiskQueue*> free_queues_;
  std::map<DiskQueue*, Clock::time_point> taken_at_;
  std::map<std::uint64_t, Refuse> requests_;  // Unanswered, by number.
  std::uint64_t latest_request_ = 0;
  std::string problem_;
  /// The size of the file that was refused last.
  std::uint64_t refused_bytes_ = 0;

  std::optional<Workers> workers_{std::in_place, "farspan-disk", kQueues, SIZE_MAX};
  control::Routine watch_{"farspan-watch", "watch the spill disk"};
};

}  // namespace farspan::node
