#pragma once

#include <utility>

#include "transport/byte_queue.hpp"
#include "transport/dpdk/nic.hpp"

namespace farspan::transport::dpdk {

/// Counts the port's buffers that parcels hold.
struct Lender {
  Nic* nic = nullptr;
  std::size_t lent = 0;
};

/// A payload that has come. It stays in the port's buffer, or is a copy.
class Parcel {
 public:
  Parcel() = default;
  /// Takes over the packet. `data` is null for cargo.
  Parcel(Lender& lender, void* handle, const std::byte* data, std::size_t size)
      : packet_(handle, {&lender}), data_(data), size_(size) {
    ++lender.lent;
  }
  explicit Parcel(Bytes bytes)
      : copy_(bytes.begin(), bytes.end()), data_(copy_.data()), size_(bytes.size()) {}

  /// What is left of it. 0 for one that has not come.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool is_cargo() const { return data_ == nullptr; }

  /// Moves its first bytes out, and returns how many.
  std::size_t take(std::span<std::byte> room) {
    const std::size_t count = std::min(room.size(), size_);
    std::memcpy(room.data(), data_, count);
    data_ += count;
    size_ -= count;
    return count;
  }

  /// The caller takes over the packet.
  [[nodiscard]] void* hand_over() {
    --packet_.get_deleter().lender->lent;
    return packet_.release();
  }

 private:
  struct GiveBack {
    Lender* lender;
    void operator()(void* handle) const {
      lender->nic->release(handle);
      --lender->lent;
    }
  };

  std::unique_ptr<void, GiveBack> packet_;
  std::vector<std::byte> copy_;
  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace farspan::transport::dpdk
