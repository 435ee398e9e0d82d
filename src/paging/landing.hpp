#pragma once

#include "base/range_allocator.hpp"
#include "paging/address_space.hpp"

namespace farspan::paging {

/// Where a mapping's pages arrive and are verified, before they are put in place. One thread at a
/// time.
class Landing {
 public:
  /// A fault always finds room among those for demand, whatever is being fetched ahead.
  enum class Kind { demand, ahead, huge };
  struct Room {
    Kind kind = Kind::demand;
    std::byte* data = nullptr;
    std::size_t size = 0;
  };

  /// With `moves` it has as many bytes again in huge pages.
  Landing(const Userfault& userfault, std::size_t demand_bytes, std::size_t ahead_bytes,
          bool moves);

  [[nodiscard]] std::uint64_t bytes() const { return fixed_.size() + huge_.size(); }
  /// The part whose pages stay, so that a NIC can have it registered.
  [[nodiscard]] Buffer fixed() const { return {fixed_.data(), fixed_.size()}; }

  [[nodiscard]] std::optional<Room> take(Kind kind, std::size_t size);
  /// One that `is_bare` has had its huge page moved away.
  void give_back(const Room& room, bool is_bare);
  /// Drops a span of kMoved pages. If it can, it keeps the memory, which a fresh huge page would
  /// have to be cleared for.
  void recycle(AddressSpace& space, Extent span);

 private:
  const std::size_t demand_bytes_;
  Pages fixed_;
  Pages huge_;
  ForkGuard fixed_guard_{fixed_};
  ForkGuard huge_guard_{huge_};
  RangeAllocator for_demand_;
  RangeAllocator for_ahead_;
  std::vector<std::byte*> stocked_, bare_;
};

}  // namespace farspan::paging
