#pragma once

#include <span>
#include <vector>

#include "paging/extent.hpp"

namespace farspan::paging {

/// What the owner had of the pages that were asked for: the worst case among them.
enum class Found { resident, prefetched, missing };

/// Pages that are expected, in the order of their use, cut into batches that are worth fetching
/// together.
class Forecast {
 public:
  void clear() {
    pages_.clear();
    ends_.clear();
    scanned = 0;
  }
  void add(Page page) { pages_.push_back(page); }
  void end_batch() {
    if (pages_.size() != (ends_.empty() ? 0 : ends_.back())) ends_.push_back(pages_.size());
  }

  [[nodiscard]] std::span<const Page> pages() const { return pages_; }
  [[nodiscard]] std::size_t batches() const { return ends_.size(); }
  [[nodiscard]] std::span<const Page> batch(std::size_t index) const {
    const std::size_t first = index == 0 ? 0 : ends_[index - 1];
    return pages().subspan(first, ends_[index] - first);
  }

  /// The pages that the access was the last of, in one long ascending walk.
  std::uint64_t scanned = 0;
  /// If any: where the walk was two batches ago, which leaves room to look back a little.
  Extent passed;

 private:
  std::vector<Page> pages_;
  std::vector<std::size_t> ends_;
};

/// How far forecasts may go. All are counts of pages.
struct Reach {
  /// In the region.
  Page pages = 0;
  /// Fetched and not yet used: in all, and for one pattern.
  std::uint32_t ahead = 0;
  std::uint32_t window = 0;
  /// The most in one batch: a power of two. A batch of adjacent pages is aligned to its size.
  std::uint32_t batch = 1;
  /// The longest order that can be replayed.
  std::uint32_t history = 0;
};

}  // namespace farspan::paging
