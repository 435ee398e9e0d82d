#pragma once

#include <cstddef>
#include <utility>

namespace farspan {

inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;

/// Owns a range of address space. One of 2 MiB or more is aligned for huge pages.
class Pages {
 public:
  Pages() = default;
  /// Private zeros, in huge pages where the kernel grants them.
  static Pages anonymous(std::size_t size);
  /// Addresses with no memory behind them, which fault.
  static Pages reserved(std::size_t size);
  /// The first `size` bytes of a file, shared. A forked child does not inherit it.
  static Pages shared(int fd, std::size_t size, bool writable);

  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Lets go of the memory behind it and shows read-only zeros instead. Safe while other threads
  /// are reading.
  void blank() const;

 private:
  Pages(std::size_t size, int protection, int flags, int fd);

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Makes a stretch of a memfd real memory, so that touching it can never raise SIGBUS.
void commit(int file, const Pages& memory, std::size_t from, std::size_t size);

// Older C libraries lack the names, and older kernels refuse the advice with EINVAL.
inline constexpr int kPopulateRead = 22;   // MADV_POPULATE_READ, Linux 5.14
inline constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, Linux 5.14
inline constexpr int kCollapse = 25;       // MADV_COLLAPSE, Linux 6.1

/// While one exists, a forked child faults on these addresses. It neither sees its parent's memory
/// there, nor gets them again from mmap.
class ForkGuard {
 public:
  explicit ForkGuard(const Pages& pages);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

 private:
  std::byte* data_;
};

}  // namespace farspan
