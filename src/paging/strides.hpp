#pragma once

#include <array>

#include "paging/forecast.hpp"
#include "paging/trend.hpp"

namespace farspan::paging {

/// Follows many regular walks through a region at once. One thread at a time.
class Strides {
 public:
  /// Runs of adjacent pages that start `stride` apart. Its steps are numbered from 0, at `base`.
  struct Walk {
    std::int64_t base = -1;
    std::int64_t stride = 1;
    std::int64_t run = 1;
    /// The steps before these have been taken, and have been forecast.
    std::int64_t next = 0;
    std::int64_t frontier = 0;
    /// How far it has earned to be fetched ahead, and how many accesses have borne it out.
    std::int64_t credit = 0;
    std::uint32_t matches = 0;
    /// The step at which it last went on after a gap.
    std::int64_t skipped_to = 0;
    std::uint64_t used_at = 0, pages_seen = 0;
    /// Bounds the pages that can continue it.
    std::int64_t low = 0, high = -1;

    [[nodiscard]] std::int64_t page(std::int64_t step) const {
      return run == 1 ? base + step * stride : base + step / run * stride + step % run;
    }
    /// Negative for a page that is not on it.
    [[nodiscard]] std::int64_t step_of(std::int64_t page) const;
    /// The step after these pages, which begin at `step`.
    [[nodiscard]] std::int64_t end_of(std::int64_t step, std::span<const Page> pages) const;
    void update_bounds();
  };

  explicit Strides(const Reach& reach) : reach_(reach) {}

  /// The walk that these pages continue or begin, if any. While it `is_wary`, a walk is not assumed
  /// from the trend alone.
  Walk* observe(std::span<const Page> pages, Found found, bool is_wary);
  /// Adds the walk's next pages, as far as its credit and its share of the reach go.
  void forecast(Walk& walk, Forecast& out);

 private:
  static constexpr std::size_t kWalks = 64;

  Walk* follow(std::span<const Page> pages, Found found);
  Walk& begin(std::span<const Page> pages, bool is_wary);
  bool find_progression(Walk& fresh) const;
  [[nodiscard]] Walk& stalest();

  const Reach reach_;
  std::array<Walk, kWalks> walks_{};
  Trend trend_{8, 32};
  std::int64_t latest_ = 0;
  std::uint64_t now_ = 0, pages_seen_ = 0;
  std::uint64_t strays_ = 0;
};

}  // namespace farspan::paging
