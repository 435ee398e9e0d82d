#include "paging/residents.hpp"

#include "base/fail.hpp"

namespace farspan::paging {
namespace {

/// The bookkeeping for one group.
constexpr std::uint64_t kGroupBytes = 128;
/// The heap keeps that after the group has gone.
constexpr std::uint64_t kSpareSlotBytes = kGroupBytes + sizeof(Extent);
/// After a write has failed, dirty pages are passed over for this long.
constexpr Duration kWritePause = 250ms;

}  // namespace

Residents::Residents(Parts parts, std::uint64_t capacity_bytes)
    : space_(parts.space),
      backing_(parts.backing),
      landing_(parts.landing),
      mailbox_(std::move(parts.mailbox)),
      stats_(parts.stats),
      watch_(parts.watch),
      capacity_(capacity_bytes),
      eviction_(std::min(capacity_ / space_.page_bytes(), space_.all().size()),
                std::min(capacity_pages() / 4 * 3, space_.all().size()), Eviction::Hits::unseen) {}

Residents::~Residents() {
  for (const Write& write : writes_) write.transfer->cancel();
}

std::uint64_t Residents::cost(const Extents& extents) const {
  std::uint64_t bytes = kGroupBytes;
  for (const Extent& extent : extents) bytes += extent.size() * space_.page_bytes() + sizeof extent;
  return bytes;
}

bool Residents::has_any(const Group& group, PageTable::Flags any) const {
  const PageTable& table = space_.table();
  return table.has_any({group.extents.front().first, group.extents.back().end}, any) &&
         std::any_of(group.extents.begin(), group.extents.end(),
                     [&](const Extent& extent) { return table.has_any(extent, any); });
}

bool Residents::make_room(std::uint64_t bytes) {
  const std::uint64_t wanted =
      bytes + landing_.bytes() + spare_slots_.size() * kSpareSlotBytes +
      std::min(space_.overhead(), capacity_pages() / 2 * space_.page_bytes());
  const auto lacks_room = [&] { return used_ - leaving_bytes_ + wanted > capacity_; };
  if (lacks_room()) {
    eviction_.rank([&](Slot slot) {
      const Group& group = groups_[slot];
      if (!has_any(group, PageTable::kDirty | PageTable::kWriting)) {
        evict(slot);
      } else if (!failure_ || Clock::now() >= failure_->time + kWritePause) {
        Extents dirty;
        for (const Extent& extent : group.extents) {
          const Extents found = space_.table().find(extent, PageTable::kDirty);
          dirty.insert(dirty.end(), found.begin(), found.end());
        }
        start_write(dirty);
        if (has_any(group, PageTable::kWriting)) {
          eviction_.forget(slot);
          leaving_.push_back(slot);
          leaving_bytes_ += group.cost;
        } else if (!has_any(group, PageTable::kDirty)) {
          evict(slot);
        }
      }
      return lacks_room();
    });
  }
  return used_ + wanted <= capacity_;
}

void Residents::admit(Extents extents, bool is_favoured) {
  if (spare_slots_.empty()) {
    spare_slots_.push_back(groups_.size());
    groups_.emplace_back();
  }
  const Slot slot = spare_slots_.back();
  spare_slots_.pop_back();
  Group& group = groups_[slot];
  group.cost = cost(extents);
  group.neighbours = &by_span_[extents.front().first / kSpanPages];
  group.index = group.neighbours->size();
  group.neighbours->push_back(slot);
  group.extents = std::move(extents);
  used_ += group.cost;
  rank(slot, is_favoured);
}

void Residents::rank(Slot slot, bool is_favoured) {
  const Group& group = groups_[slot];
  eviction_.admit(slot, group.extents.front().first, group.cost / space_.page_bytes(), is_favoured);
}

std::vector<Residents::Slot> Residents::groups_from(Extent extent) const {
  std::vector<Slot> found;
  const auto look_through = [&](const std::vector<Slot>& slots) {
    std::copy_if(slots.begin(), slots.end(), std::back_inserter(found), [&](Slot slot) {
      return eviction_.holds(slot) && extent.contains(groups_[slot].extents.front().first);
    });
  };
  const Extent spans{extent.first / kSpanPages, divide_up(extent.end, kSpanPages)};
  if (spans.size() > by_span_.size()) {
    for (const auto& [span, slots] : by_span_) {
      if (spans.contains(span)) look_through(slots);
    }
    return found;
  }
  for (Page span = spans.first; span < spans.end; ++span) {
    if (const auto known = by_span_.find(span); known != by_span_.end())
      look_through(known->second);
  }
  return found;
}

void Residents::demote(Extent extent) {
  for (const Slot slot : groups_from(extent)) {
    if (groups_[slot].extents.back().end <= extent.end) eviction_.demote(slot);
  }
}

void Residents::favour(Extent extent) {
  for (const Slot slot : groups_from(extent)) {
    eviction_.forget(slot);
    rank(slot, true);
  }
}

void Residents::shed(Extent extent) {
  for (const Slot slot : groups_from(extent)) {
    if (!eviction_.is_settled(slot) &&
        !has_any(groups_[slot], PageTable::kDirty | PageTable::kWriting))
      evict(slot);
  }
}

void Residents::drop(Extent extent, PageTable::Flags unless) {
  space_.drop(space_.table().find(extent, PageTable::kPresent, unless | PageTable::kWriting));
  // A group that keeps some of its pages goes on counting in full.
  for (const Slot slot : groups_from(extent)) {
    if (!has_any(groups_[slot], PageTable::kPresent)) remove(slot);
  }
}

void Residents::evict(Slot slot) {
  const Extents& extents = groups_[slot].extents;
  Page moved = 0;
  if ((space_.table()[extents.front().first] & PageTable::kMoved) != 0) {
    for (const Extent& extent : extents) {
      for (const Extent& run : space_.table().find(extent, PageTable::kMoved)) moved += run.size();
    }
  }
  const std::uint64_t present = space_.table().present();
  moved == kSpanPages ? landing_.recycle(space_, extents) : space_.drop(extents);
  watch_.note_evictions(present - space_.table().present());
  remove(slot);
}

void Residents::remove(Slot slot) {
  eviction_.forget(slot);
  std::vector<Slot>& neighbours = *groups_[slot].neighbours;
  groups_[neighbours[groups_[slot].index] = neighbours.back()].index = groups_[slot].index;
  neighbours.pop_back();
  if (neighbours.empty()) by_span_.erase(groups_[slot].extents.front().first / kSpanPages);
  used_ -= groups_[slot].cost;
  groups_[slot] = {};
  spare_slots_.push_back(slot);
}

Page Residents::write_back(Extent extent, std::uint64_t most) {
  const PageTable& table = space_.table();
  while ((extent.first = table.first_with(extent, PageTable::kDirty)) != extent.end &&
         writing_bytes_ < most) {
    const Page end = std::min(round_up(extent.first + 1, kSpanPages), extent.end);
    start_write(table.find({extent.first, end}, PageTable::kDirty));
    extent.first = end;
  }
  return extent.first;
}

void Residents::start_write(const Extents& dirty) {
  Write write{{}, 0, nullptr};
  try {
    for (const Extent& extent : dirty) space_.close_for_writing(extent, write.extents);
    if (write.extents.empty()) return;
    write.transfer = backing_.write(write.extents, mailbox_, write.bytes);
  } catch (const std::exception&) {
    return note_failure(write.extents, current_error());
  }
  writing_bytes_ += write.bytes;
  writes_.push_back(std::move(write));
}

void Residents::note_failure(const Extents& extents, const Error& error) {
  for (const Extent& extent : extents)
    space_.table().change(extent, PageTable::kDirty, PageTable::kWriting);
  failure_ = {error, Clock::now()};
}

void Residents::reap_writes() {
  std::erase_if(writes_, [&](const Write& write) {
    if (!write.transfer->done()) return false;
    writing_bytes_ -= write.bytes;
    try {
      write.transfer->check();
      for (const Extent& extent : write.extents)
        space_.table().change(extent, 0, PageTable::kWriting);
      stats_.bytes_written += write.bytes;
    } catch (const Error& error) {
      note_failure(write.extents, error);
    }
    return true;
  });
  if (space_.table().dirty() == 0 && writes_.empty()) failure_.reset();
}

void Residents::await_writes(Extent extent) {
  for (const Write& write : writes_) {
    if (write.extents.front().first < extent.end && extent.first < write.extents.back().end) {
      write.transfer->wait_until();
    }
  }
  reap_writes();
}

bool Residents::finish_evictions() {
  const std::size_t before = leaving_.size();
  for (std::size_t i = leaving_.size(); i-- != 0;) {
    const Slot slot = leaving_[i];
    if (has_any(groups_[slot], PageTable::kWriting)) continue;
    leaving_[i] = leaving_.back();
    leaving_.pop_back();
    leaving_bytes_ -= groups_[slot].cost;
    has_any(groups_[slot], PageTable::kDirty) ? rank(slot, false) : evict(slot);
  }
  return leaving_.size() != before;
}

}  // namespace farspan::paging
