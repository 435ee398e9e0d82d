#include "base/range_allocator.hpp"

#include <algorithm>

namespace farspan {

std::optional<std::size_t> RangeAllocator::take(std::size_t size) {
  const auto found =
      std::find_if(free_.begin(), free_.end(), [&](const auto& gap) { return gap.second >= size; });
  if (found == free_.end()) return std::nullopt;
  const std::size_t offset = found->first;
  return take_at(offset, size) ? std::optional(offset) : std::nullopt;
}

bool RangeAllocator::take_at(std::size_t offset, std::size_t size) {
  const auto found = free_.find(offset);
  if (found == free_.end() || found->second < size) return false;
  auto gap = free_.extract(found);
  gap.key() += size;
  gap.mapped() -= size;
  if (gap.mapped() != 0) free_.insert(std::move(gap));
  return true;
}

void RangeAllocator::give_back(std::size_t offset, std::size_t size) {
  auto after = free_.lower_bound(offset);
  if (after != free_.end() && after->first == offset + size) {
    size += after->second;
    after = free_.erase(after);
  }
  if (after != free_.begin()) {
    if (auto before = std::prev(after); before->first + before->second == offset) {
      before->second += size;
      return;
    }
  }
  free_.emplace_hint(after, offset, size);
}

}  // namespace farspan
