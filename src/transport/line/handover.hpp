#pragma once

#include <array>
#include <cstring>

#include "codec/block.hpp"
#include "farspan/units.hpp"

namespace farspan::transport {

/// Copies into memory that another core has read, and will read again. If the two share a cache, a
/// plain copy is fastest. If not, it must take each line back from the other's cache, and a copy
/// past the caches is twice as fast. Threads move, and virtual machines hide their caches, so it
/// times both ways now and then.
class Handover {
 public:
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes < kLeastTimedBytes) return void(std::memcpy(to, from, bytes));
    const bool is_far = costs_[0] > kReadersLoss * costs_[1];
    const bool bypasses = is_far != (++copies_ % kTrialEvery == 0);
    const Clock::time_point start = Clock::now();
    bypasses ? codec::copy_past_cache(to, from, bytes) : void(std::memcpy(to, from, bytes));
    const float cost =
        static_cast<float>((Clock::now() - start).count()) / static_cast<float>(bytes);
    // An interrupt makes one copy slow, and none makes it fast.
    float& known = costs_[bypasses ? 1 : 0];
    known = std::min(cost, 1.25F * known + 1e-3F);
  }

 private:
  static constexpr std::size_t kLeastTimedBytes = 16_KiB;
  static constexpr unsigned kTrialEvery = 64;
  /// A reader that shares the cache gains from it too, which the writer's clock does not show.
  static constexpr float kReadersLoss = 1.4F;

  /// Nanoseconds for each byte: of a plain copy, and of one past the caches.
  std::array<float, 2> costs_{1, 1};
  unsigned copies_ = kTrialEvery - 8;
};

}  // namespace farspan::transport
