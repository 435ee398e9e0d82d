#pragma once

#include <map>

#include "control/sources.hpp"
#include "node/heartbeat.hpp"

namespace farspan::node {

/// Carries out the plans for slabs on this node, for repair and for moves alike:
///
///     reserve it; enter it as filling, so that the writer includes it; fence the other slabs;
///     copy or decode every block, never over a later one; make it current and drop the old one
///
/// If the node dies on the way, the warden plans again. Thread-safe.
class Filler {
 public:
  Filler(SlabTable& slabs, const control::Ledger& ledger, control::Fleet& bulk,
         Heartbeat& heartbeat, std::uint64_t rate)
      : slabs_(slabs), ledger_(ledger), bulk_(bulk), heartbeat_(heartbeat), throttle_(rate) {}

  void start();
  [[nodiscard]] control::Routine& routine() { return routine_; }

  void add(std::uint64_t region, std::uint64_t slab, std::uint32_t priority);
  /// Slabs that have been added and are not finished.
  [[nodiscard]] std::size_t waiting() const;
  [[nodiscard]] std::uint64_t filled_bytes() const { return filled_bytes_; }

 private:
  using Record = protocol::RegionRecord;

  struct Task {
    std::uint64_t region = 0;
    std::uint64_t slab = 0;
    Clock::time_point due{};
    Clock::time_point started{};
    /// When the sources last answered.
    Clock::time_point advanced{};
    std::uint32_t next_group = 0;
    /// Groups with blocks that could not be had, and how often those were tried again.
    std::vector<std::uint32_t> lacking{};
    unsigned retries = 0;
  };
  /// The task's slab in the latest record.
  struct Target {
    Record record;
    protocol::Column column;
    protocol::SlabRecord slab;
  };
  using Batches = std::array<control::Batch, 2>;

  Duration round();
  /// Returns when to go on, or nothing if the task is over.
  std::optional<Duration> work(Task& task);
  Duration fill(Task& task, const Target& target, Slab& slab);
  static std::optional<Target> locate(std::optional<Record> record, std::uint64_t slab);
  Duration wait_for_sources(const Task& task, const Target& target);
  void give_up(const Target& target, std::string_view cause);
  bool reserve(const Target& target);
  bool copy_on(Task& task, const Target& target, Slab& slab, control::Sources& sources);
  bool try_lacking_again(Task& task, const Target& target, Slab& slab, control::Sources& sources);
  static bool install(control::Batch& batch, const Target& target, Slab& slab);
  [[nodiscard]] bool awaits_old_slab(const Target& target, const control::Sources& sources) const;
  bool make_current(const Task& task, const Target& target);

  SlabTable& slabs_;
  const control::Ledger& ledger_;
  control::Fleet& bulk_;
  Heartbeat& heartbeat_;
  std::atomic<std::uint64_t> filled_bytes_{0};
  // On its thread only.
  control::Throttle throttle_;
  std::map<std::uint64_t, Task> tasks_;
  std::optional<Batches> batches_;

  mutable std::mutex mutex_;
  /// The region and priority of each slab to fill. Guarded by `mutex_`.
  std::map<std::uint64_t, std::pair<std::uint64_t, std::uint32_t>> orders_;

  control::Routine routine_{"farspan-fill", "fill slabs"};
};

}  // namespace farspan::node
