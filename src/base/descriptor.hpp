#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "base/fork.hpp"

namespace farspan {

/// Owns a file descriptor that a forked child closes at once. Otherwise a long-lived child would
/// keep its dead parent's connections open, and with them its leases and scratch regions.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes over `fd`, which may be -1.
  explicit Descriptor(int fd);
  /// Takes over the result of `open`, with no fork in between. Throws "cannot <action>" for -1.
  Descriptor(std::string_view action, const std::function<int()>& open);

  Descriptor(Descriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), birthplace_(other.birthplace_) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset() noexcept;

 private:
  int fd_ = -1;
  Birthplace birthplace_;
};

/// Gives the calling thread, and those that it starts, a descriptor table of their own, which holds
/// only standard error. The rest of the process can then neither close nor collide with theirs.
/// Every Descriptor of the process must be used on these threads alone.
void take_descriptors_apart();

/// All holes, and sealed at this size.
Descriptor make_memfd(const char* name, std::size_t size);

/// An eventfd: readable from `ring` until `clear`.
class Bell {
 public:
  Bell();

  [[nodiscard]] int fd() const { return fd_.get(); }
  void ring() const;
  void clear() const;

 private:
  Descriptor fd_;
};

}  // namespace farspan
