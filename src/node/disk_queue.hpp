#pragma once

#include <memory>
#include <span>

#include "base/pages.hpp"
#include "protocol/wire.hpp"

struct io_uring;

namespace farspan::node {

/// What one thread needs to move a group of blocks to or from a disk: buffers that are aligned for
/// O_DIRECT, and an io_uring, which has the disk work on a group's trailers and blocks at once.
class DiskQueue {
 public:
  static constexpr std::size_t kTrailerBytes = protocol::kGroupBlocks * sizeof(codec::Trailer);
  static constexpr std::size_t kGroupBytes = protocol::kGroupBlocks * codec::kStoredBlockBytes;
  static_assert(kTrailerBytes % codec::kBlockBytes == 0);

  /// All of it is aligned to blocks. One of no bytes is passed over.
  struct Transfer {
    std::byte* data = nullptr;
    std::uint64_t offset = 0;
    std::size_t size = 0;
  };
  using Transfers = std::array<Transfer, 2>;

  /// It uses pread and pwrite until `open_ring` has succeeded.
  DiskQueue();
  /// Returns 0, or why there is no io_uring as an errno value.
  int open_ring();

  /// The image of a group, as it lies on disk: all its trailers, then its blocks.
  [[nodiscard]] std::byte* image() const { return image_.data(); }
  [[nodiscard]] codec::Trailer* trailers() const {
    return reinterpret_cast<codec::Trailer*>(image());
  }
  [[nodiscard]] std::byte* block(std::size_t index) const {
    return image() + kTrailerBytes + index * codec::kBlockBytes;
  }

  // These return 0 or an errno value.

  /// What cannot be read, or lies beyond the end of the file, becomes zeros.
  int read(int fd, const Transfers& transfers);
  /// Writes parts of the image, reads them back and compares; EBADMSG if they differ. Unless the
  /// file `is_direct`, they are flushed and dropped from the page cache in between.
  int write(int fd, bool is_direct, const Transfers& transfers);

 private:
  struct CloseRing {
    void operator()(io_uring* ring) const;
  };

  /// Returns which transfers the ring has carried out in full.
  std::array<bool, 2> run(int fd, bool writes, const Transfers& transfers);

  Pages image_;
  Pages echo_;
  std::unique_ptr<io_uring, CloseRing> ring_;
};

}  // namespace farspan::node
