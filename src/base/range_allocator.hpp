#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace farspan {

/// Hands out pieces of the range from 0 to `size`, lowest first. One thread at a time.
class RangeAllocator {
 public:
  explicit RangeAllocator(std::size_t size) : free_{{0, size}} {}

  /// The offset of `size` bytes, more than 0, if that many are free in one piece.
  [[nodiscard]] std::optional<std::size_t> take(std::size_t size);
  /// Takes the bytes that follow a piece which has been taken, if they are free.
  [[nodiscard]] bool take_at(std::size_t offset, std::size_t size);
  void give_back(std::size_t offset, std::size_t size);

 private:
  std::map<std::size_t, std::size_t> free_;  // Offset to size; no two touch.
};

}  // namespace farspan
