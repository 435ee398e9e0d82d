#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <string_view>

namespace farspan::transport {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Contiguous bytes, added at the back and taken from the front.
class ByteQueue {
 public:
  [[nodiscard]] const std::byte* data() const { return storage_.get() + begin_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] bool empty() const { return begin_ == end_; }

  /// Room for `size` more bytes, which `commit` then adds. It may move the contents.
  std::byte* room(std::size_t size) {
    if (end_ + size > capacity_) make_room(size);
    return storage_.get() + end_;
  }
  void commit(std::size_t size) { end_ += size; }

  void append(Bytes bytes) {
    if (bytes.empty()) return;
    std::memcpy(room(bytes.size()), bytes.data(), bytes.size());
    commit(bytes.size());
  }

  /// The bytes stay valid until the next `room` or `append`.
  void consume(std::size_t size) {
    begin_ += size;
    if (empty()) clear();
  }
  void clear() { begin_ = end_ = 0; }

 private:
  /// The kernel's copies are fastest between addresses that are aligned alike.
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::byte* bytes) const { ::operator delete(bytes, kAlignment); }
  };
  using Storage = std::unique_ptr<std::byte, Free>;

  void make_room(std::size_t more) {
    const std::size_t held = size();
    if (held + more > capacity_) {
      const std::size_t capacity = std::max(held + more, capacity_ + capacity_ / 2);
      Storage larger(static_cast<std::byte*>(::operator new(capacity, kAlignment)));
      std::copy_n(data(), held, larger.get());
      storage_ = std::move(larger);
      capacity_ = capacity;
    } else {
      std::memmove(storage_.get(), data(), held);
    }
    begin_ = 0;
    end_ = held;
  }

  Storage storage_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace farspan::transport
