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

  /// With `moves` it has as many bytes again in rooms of a huge page, whose pages can be moved.
  Landing(const Userfault& userfault, std::size_t demand_bytes, std::size_t ahead_bytes,
          bool moves);

  /// The memory that it takes: all that it has used since it last rested.
  [[nodiscard]] std::uint64_t bytes() const { return fixed_used_ + huge_used_; }
  [[nodiscard]] std::uint64_t most_bytes() const { return fixed_.size() + huge_.size(); }
  /// Returns the part whose pages are never moved, for a NIC to register. They stay from now on.
  [[nodiscard]] Buffer pin();
  /// Gives up the memory for fetching ahead, none of which is taken.
  void rest();

  [[nodiscard]] std::optional<Room> take(Kind kind, std::size_t size);
  /// One that `is_bare` has had its pages moved away.
  void give_back(const Room& room, bool is_bare);
  /// Drops kMoved pages, as many as a span has. If it can, it keeps their memory, since fresh
  /// memory would have to be cleared.
  void recycle(AddressSpace& space, const Extents& extents);

 private:
  /// The fixed bytes that are in memory once those before `end` have been touched.
  [[nodiscard]] std::size_t backed_to(std::size_t end) const;

  const std::size_t demand_bytes_;
  Pages fixed_;
  Pages huge_;
  ForkGuard fixed_guard_{fixed_};
  ForkGuard huge_guard_{huge_};
  RangeAllocator for_demand_;
  RangeAllocator for_ahead_;
  std::vector<std::byte*> stocked_, bare_;
  /// From the start of each.
  std::size_t fixed_used_, huge_used_ = 0;
  bool is_pinned_ = false;
};

}  // namespace farspan::paging
