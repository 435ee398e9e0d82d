#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "codec/block.hpp"
#include "farspan/units.hpp"

namespace farspan::client {

/// A lane's host memory for blocks that cannot be in the caller's. What was given back last is
/// taken first, since it may still be cached.
class Buffers {
  struct alignas(64) Block {
    std::array<std::byte, codec::kBlockBytes> bytes;
  };
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would clear it.
  using Memory = std::unique_ptr<Block[]>;

 public:
  /// Holds at most one buffer, which it gives back when it is destroyed.
  class Loan {
   public:
    Loan() = default;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { give_back(); }

    /// Whole blocks, 4 MiB at most. Their contents are unknown.
    std::byte* take(Buffers& buffers, std::size_t bytes) {
      give_back();
      buffers_ = &buffers;
      rank_ = std::bit_width(bytes / codec::kBlockBytes - 1);
      auto& spares = buffers.spares_.at(rank_);
      if (spares.empty()) {
        memory_.reset(new Block[std::size_t{1} << rank_]);  // NOLINT(modernize-make-unique)
      } else {
        memory_ = std::move(spares.back());
        spares.pop_back();
        buffers.spare_bytes_ -= size();
      }
      return memory_[0].bytes.data();
    }

    void give_back() {
      if (memory_ && buffers_->spare_bytes_ + size() <= kMaxSpareBytes) {
        buffers_->spares_.at(rank_).push_back(std::move(memory_));
        buffers_->spare_bytes_ += size();
      }
      memory_.reset();
    }

   private:
    [[nodiscard]] std::size_t size() const { return codec::kBlockBytes << rank_; }

    Buffers* buffers_ = nullptr;
    Memory memory_;
    std::size_t rank_ = 0;
  };

  void drop_spares() {
    spares_ = {};
    spare_bytes_ = 0;
  }

 private:
  static constexpr std::size_t kMaxSpareBytes = 32_MiB;

  std::array<std::vector<Memory>, 11> spares_;  // By the logarithm of their blocks.
  std::size_t spare_bytes_ = 0;
};

}  // namespace farspan::client
