#include "paging/eviction.hpp"

#include <algorithm>
#include <utility>

namespace farspan::paging {
namespace {

/// One in this many replaces a lasting ghost that is still of use.
constexpr std::uint64_t kLastingOdds = 32;

constexpr int kMostReturns = 3;
constexpr std::uint8_t kFavouredLaps = 255;

/// Never 0.
std::uint32_t tag_of(Page page) { return page % ((1U << 30U) - 1) + 1; }

}  // namespace

Eviction::Eviction(std::uint64_t capacity, std::uint64_t settled, Hits hits)
    : hits_(hits),
      most_settled_(settled),
      burst_(std::clamp<std::uint64_t>((capacity - settled) / 4, 1, 64)),
      haunts_(std::max<std::uint64_t>(capacity * kGhostBytes / sizeof(Haunt), 1)) {}

void Eviction::admit(Slot slot, Page page, std::uint32_t weight, bool is_favoured) {
  if (slot >= entries_.size()) entries_.resize(slot + 1);
  const bool has_room = lines_[kSettled].weight + weight <= most_settled_;
  const std::uint8_t returns = count_returns(page);
  const std::uint8_t laps = is_favoured ? kFavouredLaps : returns;
  entries_[slot] = {.page = page,
                    .used_at = ++now_,
                    .admitted_as = ++admissions_,
                    .weight = weight,
                    .returns = returns,
                    .laps_left = hits_ == Hits::unseen ? laps : std::uint8_t{0}};
  link(slot, returns != 0 || has_room || is_favoured ? kSettled : kOnProbation);
  const std::uint64_t held = lines_[kSettled].weight + lines_[kOnProbation].weight;
  const bool may_take_more = hits_ == Hits::unseen && weight == 1;
  trim_settled(std::max(most_settled_, may_take_more ? held - held / 16 : 0));
}

void Eviction::touch(Slot slot) {
  Entry& entry = entries_[slot];
  const bool settles = entry.standing == kSettled ||
                       (admissions_ - entry.admitted_as >= burst_ && is_recent(entry.used_at));
  entry.used_at = ++now_;
  unlink(slot);
  link(slot, settles ? kSettled : kOnProbation);
  trim_settled(most_settled_);
}

void Eviction::demote(Slot slot) {
  unlink(slot);
  Line& line = lines_[kOnProbation];
  Entry& entry = entries_[slot];
  entry.standing = kOnProbation;
  entry.older = kNone;
  entry.newer = std::exchange(line.oldest, slot);
  (entry.newer == kNone ? line.newest : entries_[entry.newer].older) = slot;
  line.weight += entry.weight;
}

void Eviction::forget(Slot slot) {
  if (!holds(slot)) return;
  unlink(slot);
  // It may have been in use to the last.
  if (hits_ == Hits::unseen) entries_[slot].used_at = now_;
  if (is_recent(entries_[slot].used_at)) remember(entries_[slot]);
}

/// Whether that was after the last use of the stalest settled page.
bool Eviction::is_recent(std::uint32_t used_at) const {
  const Slot stalest = lines_[kSettled].oldest;
  return stalest == kNone || now_ - used_at < now_ - entries_[stalest].used_at;
}

std::uint8_t Eviction::count_returns(Page page) {
  Haunt& haunt = haunts_[scatter(page) % haunts_.size()];
  for (Ghost* ghost : {&haunt.latest, &haunt.lasting}) {
    if (ghost->tag != tag_of(page)) continue;
    const Ghost known = std::exchange(*ghost, {});
    return is_recent(known.used_at) ? std::min<int>(known.returns + 1, kMostReturns) : 0;
  }
  return 0;
}

void Eviction::remember(const Entry& entry) {
  Haunt& haunt = haunts_[scatter(entry.page) % haunts_.size()];
  const Ghost displaced =
      std::exchange(haunt.latest, {tag_of(entry.page), entry.returns, entry.used_at});
  const bool is_free = haunt.lasting.tag == 0 || !is_recent(haunt.lasting.used_at);
  if (displaced.tag != 0 && (is_free || scatter(now_) % kLastingOdds == 0)) {
    haunt.lasting = displaced;
  }
}

void Eviction::trim_settled(std::uint64_t most) {
  while (lines_[kSettled].weight > most) {
    const Slot stalest = lines_[kSettled].oldest;
    Entry& entry = entries_[stalest];
    unlink(stalest);
    link(stalest, entry.laps_left == 0 ? kOnProbation : kSettled);
    if (entry.laps_left == 0) continue;
    --entry.laps_left;
    entry.used_at = now_;
  }
}

void Eviction::link(Slot slot, Standing standing) {
  Line& line = lines_[standing];
  Entry& entry = entries_[slot];
  entry.standing = standing;
  entry.newer = kNone;
  entry.older = std::exchange(line.newest, slot);
  (entry.older == kNone ? line.oldest : entries_[entry.older].newer) = slot;
  line.weight += entry.weight;
}

void Eviction::unlink(Slot slot) {
  Entry& entry = entries_[slot];
  Line& line = lines_[std::exchange(entry.standing, kAbsent)];
  (entry.older == kNone ? line.oldest : entries_[entry.older].newer) = entry.newer;
  (entry.newer == kNone ? line.newest : entries_[entry.newer].older) = entry.older;
  line.weight -= entry.weight;
}

}  // namespace farspan::paging
