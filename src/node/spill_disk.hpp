#pragma once

#include <atomic>
#include <optional>

#include "base/descriptor.hpp"
#include "base/settings.hpp"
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

  /// Runs a request that waits for the disk. `task` must not throw. The caller bounds their number.
  void submit(std::function<void()> task) { workers_->submit(std::move(task), 0); }
  /// Drops the tasks that have not started, and waits for the rest. No more may come.
  void stop() { workers_.reset(); }

  /// From now on the disk takes no slabs, until `try_again` finds it well. Returns the problem.
  std::string note_problem(std::string_view action, int number);
  /// Names the disk. Empty if it has none.
  [[nodiscard]] std::string problem() const;
  void try_again();

  /// Strays are pages that the disk would not take, and that wait in RAM.
  void count_strays(std::int64_t pages) { strays_ += pages; }
  [[nodiscard]] bool has_room_for_strays() const { return strays_ < kMostStrays; }

 private:
  static constexpr std::size_t kQueues = 8;
  static constexpr std::int64_t kMostStrays = 4_MiB / codec::kBlockBytes;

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
  std::array<DiskQueue, kQueues> queues_;

  mutable std::mutex mutex_;  // Guards this group.
  std::condition_variable freed_;
  std::vector<DiskQueue*> free_queues_;
  std::string problem_;
  /// The size of the file that was refused last.
  std::uint64_t refused_bytes_ = 0;

  std::optional<Workers> workers_{std::in_place, "farspan-disk", kQueues, SIZE_MAX};
};

}  // namespace farspan::node
