#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "base/units.hpp"
#include "paging/eviction.hpp"

namespace farspan::paging {

/// The pages from `first` up to `end`.
struct Extent {
  Page first = 0;
  Page end = 0;

  /// Those that hold any of these bytes.
  static Extent around(Range bytes, std::uint64_t page_bytes) {
    const Page first = bytes.offset / page_bytes;
    return {first, bytes.size == 0 ? first : divide_up(bytes.offset + bytes.size, page_bytes)};
  }
  /// Those that hold nothing else, in a region of `region_bytes`.
  static Extent within(Range bytes, std::uint64_t page_bytes, std::uint64_t region_bytes) {
    const Page first = divide_up(bytes.offset, page_bytes);
    const std::uint64_t end = bytes.offset + bytes.size;
    return {first,
            std::max(first, end == region_bytes ? divide_up(end, page_bytes) : end / page_bytes)};
  }

  [[nodiscard]] std::uint64_t size() const { return end - first; }
  [[nodiscard]] bool contains(Page page) const { return first <= page && page < end; }
};

/// Ascending, and no two touch.
using Extents = std::vector<Extent>;

/// `page` is not below the last one.
inline void append(Extents& extents, Page page) {
  if (extents.empty() || extents.back().end < page) extents.push_back({page, page});
  extents.back().end = page + 1;
}

class PageSet {
 public:
  [[nodiscard]] bool contains(Page page) const {
    const auto after = ends_.upper_bound(page);
    return after != ends_.begin() && page < std::prev(after)->second;
  }

  void add(Extent extent) {
    remove(extent);
    if (extent.size() != 0) ends_.emplace(extent.first, extent.end);
  }

  void remove(Extent extent) {
    auto each = ends_.lower_bound(extent.end);
    while (each != ends_.begin() && std::prev(each)->second > extent.first) {
      const auto [first, end] = *std::prev(each);
      ends_.erase(first);
      if (end > extent.end) each = ends_.emplace(extent.end, end).first;
      if (first < extent.first) ends_.emplace(first, extent.first);
    }
  }

 private:
  std::map<Page, Page> ends_;  // By their first page. No two overlap.
};

}  // namespace farspan::paging
