#include "paging/landing.hpp"

namespace farspan::paging {

Landing::Landing(const Userfault& userfault, std::size_t demand_bytes, std::size_t ahead_bytes,
                 bool moves)
    : demand_bytes_(demand_bytes),
      fixed_(Pages::anonymous(demand_bytes + ahead_bytes)),
      huge_(Pages::anonymous(moves ? ahead_bytes / kHugePageBytes * kHugePageBytes : 0)),
      for_demand_(demand_bytes),
      for_ahead_(ahead_bytes) {
  if (huge_.size() != 0) userfault.watch({huge_.data(), huge_.size()}, false);
  for (std::size_t at = 0; at < huge_.size(); at += kHugePageBytes)
    bare_.push_back(huge_.data() + at);
}

std::optional<Landing::Room> Landing::take(Kind kind, std::size_t size) {
  if (kind == Kind::huge) {
    auto& spares = stocked_.empty() ? bare_ : stocked_;
    if (spares.empty()) return std::nullopt;
    const Room room{kind, spares.back(), size};
    spares.pop_back();
    return room;
  }
  const auto offset = (kind == Kind::demand ? for_demand_ : for_ahead_).take(size);
  if (!offset) return std::nullopt;
  return Room{kind, fixed_.data() + (kind == Kind::demand ? 0 : demand_bytes_) + *offset, size};
}

void Landing::give_back(const Room& room, bool is_bare) {
  if (room.kind == Kind::huge) return (is_bare ? bare_ : stocked_).push_back(room.data);
  const std::size_t offset = room.data - fixed_.data();
  room.kind == Kind::demand ? for_demand_.give_back(offset, room.size)
                            : for_ahead_.give_back(offset - demand_bytes_, room.size);
}

void Landing::recycle(AddressSpace& space, Extent span) {
  if (bare_.empty()) return space.drop({span});
  if (!space.move_out(span, bare_.back())) return;
  stocked_.push_back(bare_.back());
  bare_.pop_back();
}

}  // namespace farspan::paging
