#include "transport/window.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fail.hpp"
#include "protocol/encoding.hpp"

namespace farspan::transport {

Window::Window(const Reply& reply)
    : blocks_(protocol::decode<protocol::SlabGrant>(text_of(reply.payload)).blocks) {
  if (!reply.descriptor) fail_errno("receive a slab's descriptor", EMFILE);
  const int fd = reply.descriptor.get();
  const std::size_t size = blocks_ * codec::kStoredBlockBytes;
  // A file that is short, or could be made so, would end a read with SIGBUS.
  struct stat facts {};
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &facts) != 0 ||
      static_cast<std::size_t>(facts.st_size) < size) {
    fail(ErrorCode::protocol, "a node passed shared memory that is too short or not sealed");
  }
  mapping_ = Pages::shared(fd, size, false);
}

bool Window::read_trailers(const codec::Piece& piece, std::size_t blocks) const {
  if (piece.place.block + blocks > blocks_) return false;
  std::memcpy(piece.trailers, trailer(piece.place.block), blocks * sizeof(codec::Trailer));
  return true;
}

bool Window::read(const codec::Piece& piece, std::size_t blocks, codec::Cache cache) const {
  return read_trailers(piece, blocks) &&
         codec::copy_verified(piece.data, block(piece.place.block), piece.trailers, piece.place,
                              blocks, cache, piece.sums, piece.stride) == blocks;
}

}  // namespace farspan::transport
