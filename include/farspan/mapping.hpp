#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "farspan/cache.hpp"

namespace farspan {

namespace paging {
class Mapping;
}

struct MapOptions {
  /// The host memory that its pages, buffers and tables together may take. At least 4 MiB.
  std::uint64_t budget = 256_MiB;
  /// A write to a mapping for reading ends in SIGSEGV.
  Mode mode = Mode::read;
  /// Whether to fetch what the faults so far suggest.
  bool prefetch = true;
  /// Throws ErrorCode::unsupported, with the fix, unless Mapping::serves_system_calls would hold.
  bool needs_system_calls = false;
  /// Copies pages into place even where the kernel could move them.
  bool always_copy = false;
};

struct MapStats {
  /// Faults on absent pages, and how many of them nothing had foreseen.
  std::uint64_t faults = 0;
  std::uint64_t misses = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// Of the bytes read, those that were dropped unused, and those put in place without a copy.
  std::uint64_t bytes_in_vain = 0;
  std::uint64_t bytes_moved = 0;
  /// The pages that are in place.
  std::uint64_t resident_bytes = 0;
};

/// Far memory behind a plain pointer, by userfaultfd. Thread-safe.
///
/// A page that cannot be had ends as SIGBUS, after a message on standard error. A forked child that
/// touches a mapping gets SIGSEGV. Do not unmap, lock or protect its pages, or give them to a
/// device, O_DIRECT or vmsplice. It sees what others write only after Region::refresh. It keeps its
/// region open, also after Region::close.
class FARSPAN_API Mapping {
 public:
  Mapping(Mapping&&) noexcept = default;
  Mapping& operator=(Mapping&& other) noexcept;
  /// Like `close`, but a failed write-back is logged, and left for the region's next `flush`.
  ~Mapping();

  /// Aligned to 2 MiB. Null once it is closed.
  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] std::uint64_t size() const;

  /// The whole elements of type T that it holds.
  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

  /// Without privileges the kernel does not wait for a page: a system call such as read(2) that
  /// meets an absent or protected one then fails with EFAULT, or does less than was asked.
  [[nodiscard]] bool serves_system_calls() const;

  void hint(Hint hint, std::uint64_t offset, std::uint64_t size);
  /// Turns whole pages of a mapping from Pool::map into zeros, which take no local memory.
  void discard(std::uint64_t offset, std::uint64_t size);

  /// Stores what has been written so far, like Region::flush.
  void flush(Deadline deadline = {});
  /// Flushes and unmaps. No thread may touch it any more. After an error it is closed all the same.
  void close();

  [[nodiscard]] MapStats stats() const;

 private:
  friend class Pool;
  friend class Region;
  explicit Mapping(std::shared_ptr<paging::Mapping> state);

  std::shared_ptr<paging::Mapping> state_;
};

}  // namespace farspan
