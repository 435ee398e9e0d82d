#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace farspan::paging {

/// A page's number within its region.
using Page = std::uint64_t;

/// Spreads page numbers over the entries of a table.
constexpr std::uint64_t scatter(std::uint64_t value) {
  value = (value ^ value >> 32U) * 0x9e3779b97f4a7c15U;
  return (value ^ value >> 29U) * 0xbf58476d1ce4e5b9U >> 16U;
}

/// Chooses what to evict, by the distance between a page's last two uses, as LIRS does. A page is
/// settled once it comes back sooner than the stalest settled page has. The rest are on probation,
/// and go first. So a scan passes through probation, and a loop keeps hitting the settled pages.
///
/// An owner that sees no hits knows only which pages come back, and how often. Each return in a row
/// then earns a page another lap among the settled ones, up to three.
///
/// The owner numbers what it holds by slots, densely from 0. One thread at a time.
class Eviction {
 public:
  using Slot = std::uint32_t;
  enum class Hits { seen, unseen };

  /// What it takes for each page of its capacity, to remember those that have gone.
  static constexpr std::size_t kGhostBytes = 32;

  /// Weights are in pages. Up to `settled` of `capacity` are settled. Where hits are unseen, pages
  /// that come back singly may have up to 15/16 of all that it holds, until a heavier one comes.
  Eviction(std::uint64_t capacity, std::uint64_t settled, Hits hits = Hits::seen);

  /// `page` is what the slot is recognised by when it comes back. One that `is_favoured` is settled
  /// at once.
  void admit(Slot slot, Page page, std::uint32_t weight = 1, bool is_favoured = false);
  void touch(Slot slot);
  /// Makes it the next victim.
  void demote(Slot slot);
  /// Does nothing for a slot that it does not hold.
  void forget(Slot slot);

  [[nodiscard]] bool holds(Slot slot) const {
    return slot < entries_.size() && entries_[slot].standing != kAbsent;
  }
  [[nodiscard]] bool is_settled(Slot slot) const { return entries_[slot].standing == kSettled; }

  /// Calls `visit(slot)` for each, the best victim first, until that returns false. It may forget
  /// that slot.
  template <class Visit>
  void rank(Visit visit) {
    for (const Line& line : lines_) {
      for (Slot slot = line.oldest; slot != kNone;) {
        const Slot newer = entries_[slot].newer;
        if (!visit(slot)) return;
        slot = newer;
      }
    }
  }

 private:
  static constexpr Slot kNone = UINT32_MAX;
  enum Standing : std::uint8_t { kOnProbation, kSettled, kAbsent };

  struct Entry {
    Page page = 0;
    Slot older = kNone, newer = kNone;
    /// Both wrap around, which costs a wrong guess at worst.
    std::uint32_t used_at = 0, admitted_as = 0;
    std::uint32_t weight = 0;
    Standing standing = kAbsent;
    std::uint8_t returns = 0, laps_left = 0;
  };
  struct Line {
    Slot oldest = kNone, newest = kNone;
    std::uint64_t weight = 0;
  };
  struct Ghost {
    std::uint32_t tag : 30 = 0;
    std::uint32_t returns : 2 = 0;
    std::uint32_t used_at = 0;
  };
  /// The latest to leave, and one that is seldom replaced, by which a long loop is recognised.
  struct Haunt {
    Ghost latest, lasting;
  };

  [[nodiscard]] bool is_recent(std::uint32_t used_at) const;
  /// How many times in a row it has come back soon, this one included.
  [[nodiscard]] std::uint8_t count_returns(Page page);
  void remember(const Entry& entry);
  void trim_settled(std::uint64_t most);
  void link(Slot slot, Standing standing);
  void unlink(Slot slot);

  const Hits hits_;
  const std::uint64_t most_settled_;
  /// Uses of a new page that lie within this many admissions are one use.
  const std::uint32_t burst_;
  std::uint32_t now_ = 0;
  std::uint32_t admissions_ = 0;
  std::vector<Entry> entries_;
  std::array<Line, 2> lines_;  // By standing.
  std::vector<Haunt> haunts_;
};

}  // namespace farspan::paging
