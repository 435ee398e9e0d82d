#pragma once

#include "control/mender.hpp"
#include "node/slab_table.hpp"

namespace farspan::node {

/// Goes slowly through a node's slabs, in RAM or on disk as they lie, so that rot is found while
/// there is still something to rebuild from. Thread-safe.
class Scrubber {
 public:
  Scrubber(SlabTable& slabs, control::Mender& mender, std::uint64_t rate)
      : slabs_(slabs), mender_(mender), rate_(rate) {}

  void start();
  [[nodiscard]] control::Routine& routine() { return routine_; }

  /// A block of the group that has `block` does not match its checksum.
  void report(std::uint64_t id, const Slab& slab, std::uint32_t block);

 private:
  void go_through();

  SlabTable& slabs_;
  control::Mender& mender_;
  const std::uint64_t rate_;
  std::atomic<Clock::time_point> warned_at_{};
  control::Routine routine_{"farspan-scrub", "scrub"};
};

}  // namespace farspan::node
