#pragma once

#include <algorithm>
#include <span>

#include "codec/stripes.hpp"

namespace farspan::transport {

/// What is left of a part of an exchange, which may have gaps: see Exchange::stride.
template <class Byte>
class Runs {
 public:
  Runs() = default;
  Runs(std::span<Byte> bytes, std::size_t stride)
      : data_(bytes.data()),
        size_(bytes.size()),
        stride_(stride == codec::kRunBytes ? 0 : stride) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t left() const { return size_ - at_; }
  [[nodiscard]] bool empty() const { return at_ == size_; }

  /// The next bytes that lie side by side.
  [[nodiscard]] std::span<Byte> front() const {
    if (stride_ == 0) return {data_ + at_, size_ - at_};
    const std::size_t within = at_ % codec::kRunBytes;
    return {data_ + at_ / codec::kRunBytes * stride_ + within,
            std::min(codec::kRunBytes - within, size_ - at_)};
  }

  void skip(std::size_t bytes) { at_ += bytes; }

 private:
  Byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t stride_ = 0;
  std::size_t at_ = 0;
};

}  // namespace farspan::transport
