#pragma once

#include <vector>

#include "base/descriptor.hpp"
#include "farspan/buffer.hpp"

namespace farspan::paging {

/// The one wrapper around userfaultfd. Ranges are whole pages. Thread-safe.
///
/// Once it is closed, the absent pages of what it watched read as zeros, so unmap those first.
class Userfault {
 public:
  struct Fault {
    std::byte* address = nullptr;
    bool is_write = false;
    /// The page was there, but protected.
    bool is_protected = false;
  };

  /// Throws unsupported, with the fix, where it is forbidden, or where it `needs_system_calls` and
  /// may serve only the program's own accesses.
  explicit Userfault(bool needs_system_calls);

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] bool serves_system_calls() const { return serves_system_calls_; }
  [[nodiscard]] bool can_protect() const { return can_protect_; }
  [[nodiscard]] bool can_move() const { return can_move_; }

  /// Reports faults on absent pages if `absent`, and on protected ones if it can protect.
  void watch(Buffer range, bool absent) const;
  /// Appends the faults that have come. Never blocks.
  void collect(std::vector<Fault>& faults) const;

  /// Puts copies in place and wakes whoever waits for them. Returns how many bytes it did; errno
  /// tells why not all.
  [[nodiscard]] std::size_t copy(std::byte* to, ConstBuffer from, bool protects) const;
  /// Likewise with the pages themselves, which arrive writable. It wakes nobody. `to` is watched.
  [[nodiscard]] std::size_t move(std::byte* to, Buffer from) const;
  void protect(Buffer range) const;
  /// Wakes the writers.
  void unprotect(Buffer range) const;
  void wake(Buffer range) const;

 private:
  void set_protection(Buffer range, std::uint64_t mode) const;

  Descriptor fd_;
  bool serves_system_calls_ = true;
  bool can_protect_ = false;
  bool can_move_ = false;
};

}  // namespace farspan::paging
