#pragma once

#include "paging/replay.hpp"
#include "paging/strides.hpp"

namespace farspan::paging {

/// Learns from accesses what to fetch next. It knows nothing of frames or transfers, so caches,
/// mappings, managed memory and simulations all share it. One thread at a time.
class Prefetcher {
 public:
  explicit Prefetcher(const Reach& reach)
      : strides_(reach), replay_(reach), trail_(2 * std::int64_t{reach.batch}) {}

  /// Takes the pages of one access, at least one, in their order. The result may name pages that
  /// the owner has already, and is valid until the next call.
  const Forecast& observe(std::span<const Page> pages, Found found);
  /// Pages that were fetched on a forecast have been dropped unused.
  void note_waste(std::uint64_t pages);

 private:
  void note_outcome(std::uint64_t& tally, std::uint64_t pages);

  Strides strides_;
  Replay replay_;
  const std::int64_t trail_;
  Forecast forecast_;
  /// Of late.
  std::uint64_t used_ = 0, wasted_ = 0;
};

}  // namespace farspan::paging
