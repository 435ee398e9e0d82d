#include "paging/strides.hpp"

#include <algorithm>
#include <bit>
#include <bitset>
#include <utility>

namespace farspan::paging {
namespace {

/// A walk that has been borne out outlasts this many misses elsewhere.
constexpr std::uint64_t kWalkLife = 4096;
/// One that has moved within this many accesses, of half its credit or less, shares the reach with
/// the others.
constexpr std::uint64_t kActiveWithin = 128;

/// After this many misses in a row that bore no walk out, strides are looked for only now and then,
/// since that takes longer than all else here. The step is odd, to meet each of several streams.
constexpr std::uint64_t kRandomAfter = 256;
constexpr std::uint64_t kLookEvery = 13;
/// Between longer runs than this, what has been fetched ahead hides where each begins.
constexpr std::int64_t kShortRun = 32;

}  // namespace

std::int64_t Strides::Walk::step_of(std::int64_t page) const {
  const std::int64_t period = std::abs(stride);
  const std::int64_t within = ((page - base) % period + period) % period;
  const std::int64_t runs = (page - base - within) / stride;
  return within < run && runs >= 0 ? runs * run + within : -1;
}

std::int64_t Strides::Walk::end_of(std::int64_t step, std::span<const Page> pages) const {
  const std::int64_t last = step_of(static_cast<std::int64_t>(pages.back()));
  return (last >= step && last < step + std::ssize(pages) ? last : step) + 1;
}

void Strides::Walk::update_bounds() {
  const std::int64_t near = page(next - 1);
  const std::int64_t far = page(std::max(frontier, next));
  // A single page can still turn out to begin a walk downwards.
  const std::int64_t slack = matches == 0 ? 1 : run - 1;
  low = std::min(near, far) - slack;
  high = std::max(near, far) + slack;
}

Strides::Walk* Strides::observe(std::span<const Page> pages, Found found, bool is_wary) {
  const auto first = static_cast<std::int64_t>(pages.front());
  const auto last = static_cast<std::int64_t>(pages.back());
  if (found != Found::resident) {
    ++now_;
    pages_seen_ += pages.size();
    trend_.add(first - std::exchange(latest_, last));
  }
  Walk* walk = follow(pages, found);
  if (walk == nullptr && found != Found::resident) walk = &begin(pages, is_wary);
  if (walk != nullptr) {
    walk->used_at = now_;
    walk->pages_seen = pages_seen_;
    walk->update_bounds();
  }
  return walk;
}

Strides::Walk* Strides::follow(std::span<const Page> pages, Found found) {
  const auto first = static_cast<std::int64_t>(pages.front());
  Walk* best = nullptr;
  std::int64_t best_step = 0;
  for (Walk& walk : walks_) {
    if (first < walk.low || first > walk.high) continue;
    if (walk.matches == 0 && walk.next == 1 && first == walk.base - 1 && pages.size() == 1) {
      walk.stride = -1;
    }
    std::int64_t step = walk.step_of(first);
    // Ranges that are not aligned share a page with their neighbours.
    if (step == walk.next - 1 && pages.size() != 1) ++step;
    const bool may_skip = found != Found::resident && step <= walk.frontier;
    if (step < walk.next || (step > walk.next && !may_skip)) continue;
    if (best == nullptr || std::pair(step == walk.next, walk.credit) >
                               std::pair(best_step == best->next, best->credit)) {
      best = &walk;
      best_step = step;
    }
  }
  if (best == nullptr) return nullptr;
  const std::int64_t skipped = best_step - best->next;
  const bool is_dense = 2 * skipped < best->next - best->skipped_to;
  // It may be the next of many runs at a stride, which only their beginnings can show.
  if (skipped > 2 && !is_dense && best->stride == 1 && best->next <= kShortRun) return nullptr;
  if (skipped != 0) best->skipped_to = best_step;
  best->next = best->end_of(best_step, pages);
  if (skipped == 0) {
    if (best->matches >= 2) strays_ = 0;
    best->credit = std::min<std::int64_t>(best->credit + best->next - best_step, 2 * reach_.window);
    best->matches += best->matches < UINT32_MAX ? 1 : 0;
  } else if (!is_dense) {
    best->credit = best->credit * (skipped <= 2 ? 3 : 1) / 4;
  }
  return best;
}

Strides::Walk& Strides::begin(std::span<const Page> pages, bool is_wary) {
  const auto first = static_cast<std::int64_t>(pages.front());
  Walk fresh{.base = first};
  const bool looks = ++strays_ < kRandomAfter || strays_ % kLookEvery == 0;
  if (looks && !find_progression(fresh) && !is_wary && pages.size() == 1) {
    if (const auto stride = trend_.majority())
      fresh = {.base = first, .stride = *stride, .matches = 2};
  }
  fresh.next = fresh.end_of(0, pages);
  fresh.credit += fresh.next;
  return stalest() = fresh;
}

/// Looks for three earlier walks whose bases lead to this one in equal steps.
bool Strides::find_progression(Walk& fresh) const {
  std::bitset<2048> may_be_base;
  for (const Walk& walk : walks_) may_be_base[scatter(walk.base) % may_be_base.size()] = true;
  const auto find = [&](std::int64_t base) -> const Walk* {
    if (base < 0 || !may_be_base[scatter(base) % may_be_base.size()]) return nullptr;
    const auto* found = std::find_if(walks_.begin(), walks_.end(),
                                     [base](const Walk& walk) { return walk.base == base; });
    return found == walks_.end() ? nullptr : found;
  };
  const auto run_of = [](const Walk* walk) { return walk->stride == 1 ? walk->next : 1; };
  const Walk* best = nullptr;
  for (const Walk& third : walks_) {
    const std::int64_t stride = fresh.base - third.base;
    if (third.base < 0 || stride == 0 || (best != nullptr && best->used_at > third.used_at))
      continue;
    const Walk* second = find(third.base - stride);
    const Walk* first = second == nullptr ? nullptr : find(second->base - stride);
    if (first == nullptr || first->used_at > second->used_at || second->used_at > third.used_at) {
      continue;
    }
    best = &third;
    fresh.stride = stride;
    fresh.run = std::min({run_of(first), run_of(second), run_of(&third), std::abs(stride)});
  }
  if (best == nullptr) return false;
  fresh.matches = 3;
  fresh.credit = 3 * fresh.run;
  return true;
}

Strides::Walk& Strides::stalest() {
  const auto expiry = [](const Walk& walk) {
    return walk.used_at + (walk.matches >= 8 ? kWalkLife : 0);
  };
  return *std::min_element(walks_.begin(), walks_.end(),
                           [&](const Walk& a, const Walk& b) { return expiry(a) < expiry(b); });
}

void Strides::forecast(Walk& walk, Forecast& out) {
  const auto rivals = std::count_if(walks_.begin(), walks_.end(), [&](const Walk& other) {
    return &other != &walk && other.matches >= 8 && now_ - other.used_at < kActiveWithin &&
           pages_seen_ - other.pages_seen < kActiveWithin * other.credit / 2 &&
           other.frontier > other.next;
  });
  const std::int64_t share = std::min<std::int64_t>(reach_.window, reach_.ahead / (rivals + 1));
  const std::int64_t window = std::min(walk.credit, std::max<std::int64_t>(share, 1));
  const auto batch = static_cast<std::int64_t>(
      std::bit_floor(std::clamp<std::uint64_t>(window / 2, 1, reach_.batch)));
  const auto pages = static_cast<std::int64_t>(reach_.pages);
  for (walk.frontier = std::max(walk.frontier, walk.next);;) {
    const std::int64_t start = walk.page(walk.frontier);
    if (start < 0 || start >= pages) break;
    std::int64_t size = batch;
    if (walk.stride == 1) size = batch - start % batch;
    if (walk.stride == -1) size = start % batch + 1;
    if (walk.frontier + size > walk.next + window) break;
    for (; size != 0; --size) {
      const std::int64_t page = walk.page(walk.frontier++);
      if (page >= 0 && page < pages) out.add(page);
    }
    out.end_batch();
  }
  walk.update_bounds();
}

}  // namespace farspan::paging
