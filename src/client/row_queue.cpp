#include "client/row_queue.hpp"

namespace farspan::client {

bool RowQueue::enter(Entries& from, Entries::iterator entry) {
  entries_.splice(entries_.end(), from, entry);
  for (const Run& run : entry->runs) claim(run, entry);
  if (entry->blockers_ == 0) return false;
  ++*entry->holdups;
  return true;
}

void RowQueue::claim(Run run, Entries::iterator entry) {
  const auto [first, end] = run;
  auto other = claims_.upper_bound(first);
  if (other != claims_.begin() && std::prev(other)->second.end > first) --other;
  while (other != claims_.end() && other->first < end) {
    const Claim earlier = other->second;
    auto& followers = earlier.entry->followers_;
    if (followers.empty() || followers.back() != entry) {
      followers.push_back(entry);
      ++entry->blockers_;
    }
    if (other->first < first) {
      (other++)->second.end = first;
    } else {
      other = claims_.erase(other);
    }
    if (earlier.end > end) other = claims_.emplace_hint(other, end, earlier);
  }
  claims_.emplace_hint(other, first, Claim{end, entry});
}

void RowQueue::leave(Entries::iterator entry, std::vector<std::shared_ptr<Operation>>& admitted,
                     Entries& gone) {
  entry->has_left_ = true;
  // One that gave up waiting stays until its turn, since its followers rely on it to wait for the
  // writes before it.
  if (entry->blockers_ != 0) return;
  for (gone.splice(gone.end(), entries_, entry); entry != gone.end(); ++entry) {
    for (const auto& [first, end] : entry->runs) {
      for (auto claim = claims_.lower_bound(first); claim != claims_.end() && claim->first < end;) {
        claim = claim->second.entry == entry ? claims_.erase(claim) : std::next(claim);
      }
    }
    for (const auto& follower : entry->followers_) {
      if (--follower->blockers_ != 0) continue;
      if (follower->has_left_) {
        gone.splice(gone.end(), entries_, follower);
      } else if (--*follower->holdups == 0) {
        admitted.push_back(follower->operation.lock());
      }
    }
  }
}

}  // namespace farspan::client
