#pragma once

#include <bitset>

#include "base/units.hpp"
#include "protocol/messages.hpp"

namespace farspan::node {

/// What has lately been written to one group of a spilled slab. If the disk then loses its
/// trailers, this still keeps a repair that read its blocks earlier from undoing those writes.
class RecentWrites {
 public:
  void note(std::uint32_t block, std::uint32_t count, codec::Version version) {
    const Clock::time_point now = Clock::now();
    if (now - since_ >= kAge) {
      earlier_ = now - noted_at_ >= kAge ? Blocks() : latest_;
      latest_.reset();
      since_ = now;
    }
    noted_at_ = now;
    for (std::uint32_t i = 0; i < count; ++i) latest_.set((block + i) % latest_.size());
    version_ = std::max(version_, version);
  }

  [[nodiscard]] bool may_be_later(std::uint32_t block, codec::Version than) const {
    const std::size_t bit = block % latest_.size();
    return version_ > than && Clock::now() - noted_at_ < kAge && (latest_[bit] || earlier_[bit]);
  }

 private:
  using Blocks = std::bitset<protocol::kGroupBlocks>;
  /// Far longer than a repair holds blocks between reading and installing them.
  static constexpr Duration kAge = 60s;

  Blocks latest_, earlier_;
  Clock::time_point since_{}, noted_at_{};
  codec::Version version_{};
};

}  // namespace farspan::node
