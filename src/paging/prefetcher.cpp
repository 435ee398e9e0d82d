#include "paging/prefetcher.hpp"

namespace farspan::paging {
namespace {

/// How many accesses must bear a pattern out, in general and while most forecasts are in vain.
constexpr std::uint32_t kProof = 2;
constexpr std::uint32_t kWaryProof = 8;
/// A walk that has come this far is left out of the log, which it would only flush.
constexpr std::uint32_t kLongMatches = 16;
constexpr std::uint64_t kRememberedPages = 1024;

}  // namespace

const Forecast& Prefetcher::observe(std::span<const Page> pages, Found found) {
  forecast_.clear();
  if (found == Found::prefetched) note_outcome(used_, pages.size());
  const bool is_wary = wasted_ > used_ + 16;
  const std::uint32_t proof = is_wary ? kWaryProof : kProof;
  Strides::Walk* walk = strides_.observe(pages, found, is_wary);
  const bool is_long = walk != nullptr && walk->matches >= kLongMatches;
  const std::int64_t trail = trail_ + std::ssize(pages);
  if (is_long && walk->stride > 0 && walk->next >= trail + std::ssize(pages)) {
    forecast_.scanned = walk->next;
    forecast_.passed = {static_cast<Page>(walk->page(walk->next - trail - std::ssize(pages))),
                        static_cast<Page>(walk->page(walk->next - trail))};
  }
  // A known order also knows where a short walk ends.
  const bool is_known = !is_long && replay_.observe(pages, found, proof, forecast_);
  if (walk != nullptr && walk->matches >= proof &&
      (!is_known || walk->matches >= kLongMatches / 2)) {
    strides_.forecast(*walk, forecast_);
  }
  return forecast_;
}

void Prefetcher::note_waste(std::uint64_t pages) { note_outcome(wasted_, pages); }

void Prefetcher::note_outcome(std::uint64_t& tally, std::uint64_t pages) {
  tally += pages;
  while (used_ + wasted_ > kRememberedPages) {
    used_ /= 2;
    wasted_ /= 2;
  }
}

}  // namespace farspan::paging
