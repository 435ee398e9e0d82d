#include "paging/replay.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace farspan::paging {
namespace {

/// A page that is among this many latest ones is still in use, and is not logged again.
constexpr std::uint64_t kRepeatWithin = 4;
/// How many accesses in a row may be left out, or put in, without losing the place.
constexpr std::uint32_t kMostSkipped = 16;
constexpr std::uint32_t kMostInserted = 16;
/// Scattered pages gain little from larger batches.
constexpr std::uint32_t kMostBatched = 16;
constexpr std::uint32_t kMostAhead = 256;

}  // namespace

// The log starts one lap in, so that looking back needs no check.
Replay::Replay(const Reach& reach)
    : reach_(reach),
      log_(std::max<std::uint32_t>(reach.history, 2 * kMostAhead), UINT32_MAX),
      pairs_(log_.size()),
      end_(log_.size()) {}

bool Replay::observe(std::span<const Page> pages, Found found, std::uint32_t proof, Forecast& out) {
  Cursor* best = nullptr;
  for (const Page& whole : pages) {
    const auto page = static_cast<std::uint32_t>(whole);
    if (is_repeat(page)) continue;
    best = nullptr;
    for (Cursor& cursor : cursors_) {
      if (cursor.next == 0 || !follow(cursor, page, found != Found::resident, proof)) continue;
      if (best == nullptr || cursor.credit > best->credit) best = &cursor;
    }
    std::uint32_t& seen_at =
        pairs_[scatter(std::uint64_t{at(end_ - 1)} << 32U | page) % pairs_.size()];
    const bool is_lost = best == nullptr || best->credit < proof;
    if (is_lost && found != Found::resident && &whole == pages.data()) try_cursor(page, seen_at);
    seen_at = static_cast<std::uint32_t>(end_);
    log_[end_++ % log_.size()] = page;
  }
  if (best == nullptr || best->credit < proof) return false;
  forecast(*best, out);
  return true;
}

bool Replay::is_repeat(std::uint32_t page) const {
  for (std::uint64_t age = 1; age <= kRepeatWithin; ++age) {
    if (at(end_ - age) == page) return true;
  }
  return false;
}

bool Replay::follow(Cursor& cursor, std::uint32_t page, bool may_skip, std::uint32_t proof) const {
  const bool is_proven = cursor.credit >= proof;
  const std::uint64_t stop =
      std::min(end_, cursor.next + 1 + (may_skip && is_proven ? kMostSkipped : 0));
  for (std::uint64_t position = cursor.next; position < stop; ++position) {
    if (at(position) != page) continue;
    // That a page follows its neighbour proves no order.
    if (is_proven || page != at(end_ - 1) + 1)
      cursor.credit = std::min(cursor.credit + 1, 2 * kMostAhead);
    cursor.next = position + 1;
    cursor.misses = 0;
    return true;
  }
  if (!is_proven || ++cursor.misses > kMostInserted) cursor = {};
  return false;
}

/// Starts a cursor where this page last followed the one before it.
void Replay::try_cursor(std::uint32_t page, std::uint32_t seen_at) {
  const std::uint32_t age = static_cast<std::uint32_t>(end_) - seen_at;
  if (age == 0 || age + 2 > log_.size()) return;
  const std::uint64_t position = end_ - age;
  if (at(position) != page || at(position - 1) != at(end_ - 1)) return;
  const auto is_there = [&](const Cursor& cursor) { return cursor.next == position + 1; };
  if (std::any_of(cursors_.begin(), cursors_.end(), is_there)) return;
  const auto worth = [](const Cursor& cursor) {
    return std::pair(cursor.next != 0, cursor.credit >> cursor.misses);
  };
  *std::min_element(cursors_.begin(), cursors_.end(), [&](const Cursor& a, const Cursor& b) {
    return worth(a) < worth(b);
  }) = {.next = position + 1};
}

void Replay::forecast(Cursor& cursor, Forecast& out) const {
  const std::uint32_t window = std::min({2 * cursor.credit, reach_.window, kMostAhead});
  const std::uint32_t batch =
      std::bit_floor(std::clamp(window / 4, 1U, std::min(reach_.batch, kMostBatched)));
  const std::uint64_t stop = std::min(end_, cursor.next + window);
  for (cursor.frontier = std::max(cursor.frontier, cursor.next); cursor.frontier + batch <= stop;) {
    for (std::uint32_t i = 0; i < batch; ++i) {
      if (const Page page = at(cursor.frontier++); page < reach_.pages) out.add(page);
    }
    out.end_batch();
  }
}

}  // namespace farspan::paging
