#include "paging/landing.hpp"

#include "base/units.hpp"

namespace farspan::paging {

Landing::Landing(const Userfault& userfault, std::size_t demand_bytes, std::size_t ahead_bytes,
                 bool moves)
    : demand_bytes_(demand_bytes),
      fixed_(Pages::anonymous(demand_bytes + ahead_bytes)),
      huge_(Pages::anonymous(moves ? ahead_bytes / kHugePageBytes * kHugePageBytes : 0)),
      for_demand_(demand_bytes),
      for_ahead_(ahead_bytes),
      fixed_used_(backed_to(demand_bytes)) {
  // After mlockall they would be in memory from the start.
  for (const Pages* pages : {&fixed_, &huge_}) {
    if (pages->size() != 0) static_cast<void>(release({pages->data(), pages->size()}));
  }
  if (huge_.size() != 0) userfault.watch({huge_.data(), huge_.size()}, false);
}

std::size_t Landing::backed_to(std::size_t end) const {
  if (fixed_.size() < kHugePageBytes) return end;
  return std::min<std::size_t>(round_up(end, kHugePageBytes), fixed_.size());
}

Buffer Landing::pin() {
  is_pinned_ = true;
  fixed_used_ = fixed_.size();
  return {fixed_.data(), fixed_.size()};
}

void Landing::rest() {
  const std::size_t kept = is_pinned_ ? fixed_used_ : backed_to(demand_bytes_);
  if (fixed_used_ > kept && release({fixed_.data() + kept, fixed_used_ - kept})) fixed_used_ = kept;
  if (huge_used_ == 0 || !release({huge_.data(), huge_used_})) return;
  huge_used_ = 0;
  stocked_.clear();
  bare_.clear();
}

std::optional<Landing::Room> Landing::take(Kind kind, std::size_t size) {
  if (kind == Kind::huge) {
    if (stocked_.empty() && bare_.empty() && huge_used_ != huge_.size()) {
      bare_.push_back(huge_.data() + huge_used_);
      huge_used_ += kHugePageBytes;
    }
    auto& spares = stocked_.empty() ? bare_ : stocked_;
    if (spares.empty()) return std::nullopt;
    const Room room{kind, spares.back(), size};
    spares.pop_back();
    return room;
  }
  const auto offset = (kind == Kind::demand ? for_demand_ : for_ahead_).take(size);
  if (!offset) return std::nullopt;
  const std::size_t start = (kind == Kind::demand ? 0 : demand_bytes_) + *offset;
  fixed_used_ = std::max(fixed_used_, backed_to(start + size));
  return Room{kind, fixed_.data() + start, size};
}

void Landing::give_back(const Room& room, bool is_bare) {
  if (room.kind == Kind::huge) return (is_bare ? bare_ : stocked_).push_back(room.data);
  const std::size_t offset = room.data - fixed_.data();
  room.kind == Kind::demand ? for_demand_.give_back(offset, room.size)
                            : for_ahead_.give_back(offset - demand_bytes_, room.size);
}

void Landing::recycle(AddressSpace& space, const Extents& extents) {
  if (bare_.empty()) return space.drop(extents);
  if (!space.move_out(extents, bare_.back())) return;
  stocked_.push_back(bare_.back());
  bare_.pop_back();
}

}  // namespace farspan::paging
