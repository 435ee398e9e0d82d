#pragma once

#include <atomic>

#include "base/pages.hpp"
#include "codec/stripes.hpp"
#include "farspan/buffer.hpp"
#include "transport/link.hpp"

namespace farspan::transport {

/// A slab of a node on this machine, mapped read-only: reads that need no message. Thread-safe.
class Window {
 public:
  /// From the reply to `map`.
  explicit Window(const Reply& reply);

  /// Copies blocks out, and returns whether all of them landed intact. If not, the node knows why.
  [[nodiscard]] bool read(std::byte* destination, codec::Place place, std::size_t blocks,
                          codec::Cache cache = codec::Cache::keep) const {
    return place.block + blocks <= blocks_ &&
           codec::copy_verified(destination, block(place.block), trailer(place.block), place,
                                blocks, cache) == blocks;
  }

  /// The same for blocks that may have to be decoded, which keeps their trailers and sums.
  [[nodiscard]] bool read(const codec::Piece& piece, std::size_t blocks, codec::Cache cache) const;

  /// Starts loading a block that is about to be read.
  void prefetch(std::uint32_t index) const { codec::prefetch(block(index), trailer(index)); }

  /// Lets go of the node's memory. From then on no read succeeds.
  void close() {
    is_open_ = false;
    mapping_.blank();
  }
  [[nodiscard]] bool is_open() const { return is_open_; }

  // For a device that copies the blocks by itself.
  [[nodiscard]] ConstBuffer memory() const { return {mapping_.data(), mapping_.size()}; }
  [[nodiscard]] const std::byte* block(std::size_t index) const {
    return mapping_.data() + index * codec::kBlockBytes;
  }
  /// Returns false if there are no such blocks.
  [[nodiscard]] bool read_trailers(const codec::Piece& piece, std::size_t blocks) const;

 private:
  [[nodiscard]] const std::byte* trailer(std::size_t index) const {
    return block(blocks_) + index * sizeof(codec::Trailer);
  }

  std::size_t blocks_;
  Pages mapping_;
  std::atomic<bool> is_open_{true};
};

}  // namespace farspan::transport
