#include "paging/watch.hpp"

#include <array>

namespace farspan::paging {
namespace {

/// Up to this many pages the counts are exact, and beyond it right to within a few percent.
constexpr std::size_t kMostSampledPages = 4096;

}  // namespace

Watch::Watch(const client::Region& region, Kind kind, std::uint64_t budget,
             std::uint64_t unit_bytes)
    : meter_(region.pool().meter()) {
  constexpr std::array kKinds{"stream", "cache", "mapping"};
  constexpr std::array kWaits{"wait for a stream", "wait for a cache", "wait for a mapping"};
  const auto index = static_cast<std::size_t>(kind);
  reason_.text = kWaits.at(index);
  if (auto* tracer = meter_.tracer())
    reason_.pager = tracer->pager(kKinds.at(index), region.describe(), budget, unit_bytes);
}

bool Watch::is_sampled(Page page) const {
  // Page 0, which is often hot, would otherwise always be.
  return scatter(~page) % (std::uint64_t{1} << sample_bits_) == 0;
}

void Watch::count_arrival(Extent pages, bool is_fetched) {
  client::trace::Pager& pager = *reason_.pager;
  if (is_fetched) pager.fetched_bytes += pages.size() * pager.unit_bytes;
  for (Page page = pages.first; page < pages.end; ++page) {
    if (!is_sampled(page)) continue;
    if (!sample_.insert(page).second && is_fetched)
      pager.refetched_bytes += pager.unit_bytes << sample_bits_;
    if (sample_.size() <= kMostSampledPages) continue;
    ++sample_bits_;
    std::erase_if(sample_, [this](Page known) { return !is_sampled(known); });
  }
  const std::uint64_t touched = (sample_.size() << sample_bits_) * pager.unit_bytes;
  if (touched > pager.touched_bytes) pager.touched_bytes = touched;
}

}  // namespace farspan::paging
