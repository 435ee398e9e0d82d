#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "base/range_allocator.hpp"
#include "farspan/buffer.hpp"
#include "farspan/units.hpp"

namespace farspan::run {

/// Hands out whole pages of a range of zeros, and has what is freed turned into zeros again.
/// Thread-safe.
class Heap {
 public:
  using Discard = std::function<void(Range)>;

  /// `memory` is aligned to 2 MiB.
  Heap(Buffer memory, Discard discard);

  /// Null if there is no room. `alignment` is 0 or a power of two.
  [[nodiscard]] void* allocate(std::size_t size, std::size_t alignment);
  /// These throw invalid_argument unless `data` is an allocation.
  void free(void* data);
  [[nodiscard]] std::size_t size_of(void* data) const;
  [[nodiscard]] bool resize_in_place(void* data, std::size_t size);

  [[nodiscard]] std::uint64_t allocations() const;
  [[nodiscard]] std::uint64_t peak_bytes() const;

 private:
  [[nodiscard]] std::map<void*, std::size_t>::const_iterator find(void* data) const;
  void release(Range range);

  const Buffer memory_;
  const Discard discard_;
  const std::size_t page_bytes_;

  mutable std::mutex mutex_;  // Guards the rest.
  RangeAllocator space_;
  std::map<void*, std::size_t> sizes_;
  std::uint64_t allocations_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace farspan::run
