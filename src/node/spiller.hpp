#pragma once

#include "control/routine.hpp"
#include "node/slab_table.hpp"

namespace farspan::node {

/// Decides which of a node's slabs are in RAM and which on its spill disk. Thread-safe.
///
/// A spilled slab comes back once it is used and RAM has room. If RAM has none, its requests must
/// first have cost the disk as much as the exchange will, and it displaces only slabs that nobody
/// used meanwhile. So a scan, or a working set larger than RAM, moves nothing.
class Spiller {
 public:
  /// It takes no memory that would leave less than twice `headroom` available under `root`.
  Spiller(SlabTable& slabs, std::string root, std::uint64_t headroom)
      : slabs_(slabs), root_(std::move(root)), headroom_(headroom) {}

  /// Without a disk it does nothing.
  void start();
  [[nodiscard]] control::Routine& routine() { return routine_; }

  /// Spills the slabs that have been idle longest, as far as the disk takes them, until `bytes` of
  /// RAM are free. Returns how many it has freed.
  std::uint64_t relieve(std::uint64_t bytes);

 private:
  /// A slab as it was when the round began.
  struct Candidate {
    std::uint64_t id = 0;
    std::shared_ptr<Slab> slab;
    std::uint64_t cost = 0;
    std::uint64_t demand = 0;
    Clock::time_point used_at;
  };
  using Candidates = std::vector<Candidate>;

  /// Returns whether it has moved anything.
  bool round();
  /// Those on disk, the most wanted first, or those in RAM, the longest idle first.
  [[nodiscard]] Candidates list(bool on_disk) const;
  void nurse_disk(const Candidates& spilled);
  bool promote(const Candidate& wanted, const Candidates& in_ram, bool is_disk_well);

  SlabTable& slabs_;
  const std::string root_;
  const std::uint64_t headroom_;
  std::mutex mutex_;  // Held for each move and sweep, and guards the next.
  Clock::time_point next_try_;
  control::Routine routine_{"farspan-spill", "move slabs between RAM and disk"};
};

}  // namespace farspan::node
