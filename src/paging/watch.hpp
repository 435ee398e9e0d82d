#pragma once

#include <unordered_set>

#include "client/region.hpp"
#include "paging/extent.hpp"

namespace farspan::paging {

/// Tells the connection what a stream, cache or mapping waits for, fetches and evicts. But for the
/// waits, it does nothing unless there is a trace. One thread at a time, except for `wait`.
class Watch {
 public:
  enum class Kind { stream, cache, mapping };
  using Wait = client::trace::Wait;

  /// The region outlives it. `unit_bytes` is a page, or the largest chunk.
  Watch(const client::Region& region, Kind kind, std::uint64_t budget, std::uint64_t unit_bytes);

  [[nodiscard]] Wait wait(Clock::time_point since = Clock::now()) const {
    return {&meter_, reason_, since};
  }
  void begin_wait(std::optional<Wait>& wait, Clock::time_point since) const {
    wait.emplace(&meter_, reason_, since);
  }

  /// These pages are on their way in: from the pool, or else as zeros.
  void note_arrival(Extent pages, bool is_fetched = true) {
    if (reason_.pager != nullptr) count_arrival(pages, is_fetched);
  }
  void note_evictions(std::uint64_t pages) const {
    if (reason_.pager != nullptr) reason_.pager->evicted_bytes += pages * reason_.pager->unit_bytes;
  }
  /// The region has been refreshed, so no page's next fetch is the budget's fault.
  void forget_pages() {
    sample_.clear();
    sample_bits_ = 0;
  }

 private:
  void count_arrival(Extent pages, bool is_fetched);
  [[nodiscard]] bool is_sampled(Page page) const;

  client::trace::Meter& meter_;
  Wait::Reason reason_;
  /// Of the pages that it has had, one in 2 to the power of `sample_bits_`, which grows to keep
  /// the sample small.
  std::unordered_set<Page> sample_;
  unsigned sample_bits_ = 0;
};

}  // namespace farspan::paging
