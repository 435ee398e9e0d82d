#pragma once

#include <vector>

#include "paging/eviction.hpp"

namespace farspan::paging {

/// Counts the small reads that go around a cache, to tell which pages are worth a frame. One thread
/// at a time.
class Heat {
 public:
  /// A page is hot once `reads` of it, which together cost what fetching it does, come so close
  /// that it would be used four times in a life of `frames` reads.
  Heat(std::uint64_t frames, std::uint32_t reads)
      : reads_(reads),
        period_(std::max<std::uint64_t>(frames * reads / 4, reads)),
        counts_(8 * frames) {}

  /// While the cache `has_room`, nothing is lost by a guess, so old reads count too.
  [[nodiscard]] bool note_read(Page page, bool has_room) {
    Count& count = counts_[scatter(page) % counts_.size()];
    const bool is_over = ++now_ - count.since > period_ && !has_room;
    if (count.page != page && !is_over && count.reads > 1) {
      --count.reads;
      return false;
    }
    if (count.page != page || is_over) count = {page, now_, 0};
    if (++count.reads < reads_) return false;
    count.reads = 0;
    return true;
  }

 private:
  struct Count {
    Page page = UINT64_MAX;
    std::uint64_t since = 0;
    std::uint32_t reads = 0;
  };

  const std::uint32_t reads_;
  const std::uint64_t period_;
  std::uint64_t now_ = 0;
  std::vector<Count> counts_;
};

}  // namespace farspan::paging
