#pragma once

#include <array>
#include <bit>
#include <compare>
#include <span>

#include "codec/crc_kernel.hpp"

namespace farspan::codec {

static_assert(std::endian::native == std::endian::little, "trailers are stored as they are");

/// Orders the writes to a block: the lease's epoch, then the writer's own count.
struct Version {
  std::uint32_t epoch = 0;
  std::uint64_t counter = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  friend auto operator<=>(const Version&, const Version&) = default;
};

/// Where a block belongs. A copy of a slab on another node has the same places.
struct Place {
  std::uint64_t region = 0;
  /// Counted through all columns and extents of the region.
  std::uint32_t piece = 0;
  /// Within the slab.
  std::uint32_t block = 0;

  [[nodiscard]] Place advanced(std::size_t blocks) const {
    return {region, piece, block + static_cast<std::uint32_t>(blocks)};
  }
};

/// What AES-GCM adds to a ciphertext.
struct Seal {
  std::array<std::byte, 16> tag{};
  std::array<std::byte, 12> nonce{};

  friend bool operator==(const Seal&, const Seal&) = default;
};

/// Kept beside every block, in this form in memory and on the wire.
struct Trailer {
  /// Zero is neither, so memory that has been lost never passes for data.
  static constexpr std::uint32_t kUnwritten = 1;
  static constexpr std::uint32_t kWritten = 2;

  std::uint64_t counter = 0;
  std::uint32_t epoch = 0;
  std::uint32_t state : 8 = 0;
  /// In a written stripe of a code: a digest of all its data blocks. Otherwise zero.
  std::uint32_t stripe : 24 = 0;
  /// Zeros unless the block is encrypted. That of parity is the parity of its stripe's seals.
  Seal seal{};
  /// CRC32C of the block, then its Place, then this trailer with a zero here.
  std::uint32_t checksum = 0;

  [[nodiscard]] Version version() const { return {epoch, counter}; }
  [[nodiscard]] bool is_known() const { return state == kWritten || state == kUnwritten; }
  /// Whether the two blocks of a stripe stem from one write.
  [[nodiscard]] bool agrees_with(const Trailer& other) const {
    return version() == other.version() && state == other.state && stripe == other.stripe;
  }
};
static_assert(sizeof(Trailer) == 48 && sizeof(Place) == 16);

/// What one block takes of a node's memory.
inline constexpr std::size_t kStoredBlockBytes = kBlockBytes + sizeof(Trailer);

/// Starts loading a block and its trailer into the cache.
inline void prefetch(const std::byte* block, const void* trailer) {
  prefetch_line(trailer);
  prefetch_line(static_cast<const std::byte*>(trailer) + sizeof(Trailer) - 1);
#pragma GCC unroll 8
  for (std::size_t at = 0; at < kBlockBytes; at += 64) prefetch_line(block + at);
}

// In each function there is one trailer for each block, and the first block is at `place`.

/// The trailers of blocks that hold zeros because nobody has written them.
void stamp_unwritten(Place place, std::span<Trailer> trailers);

void stamp(const std::byte* data, Place place, Version version, std::span<Trailer> trailers);
/// The same from what `sum` gives.
void stamp(const std::uint32_t* sums, Place place, Version version, std::span<Trailer> trailers);

/// The part of each block's checksum that depends on its bytes alone.
void sum(const std::byte* data, std::size_t blocks, std::uint32_t* sums);

/// `trailer` with the checksum for a block that has this sum and place.
[[nodiscard]] Trailer seal(Trailer trailer, std::uint32_t block_sum, Place place);

/// How many leading blocks match their trailers. `trailers` need not be aligned. `sums`, if given,
/// receives the sums of those blocks.
[[nodiscard]] std::size_t verify(const std::byte* data, const void* trailers, Place place,
                                 std::size_t blocks, std::uint32_t* sums = nullptr);

/// Copies to memory that will not be read soon.
void copy_past_cache(std::byte* destination, const std::byte* source, std::size_t bytes);

/// Copies past the cache the leading blocks that match their trailers, and no byte of any other.
/// Returns how many. `destination` is aligned to 64 bytes.
[[nodiscard]] std::size_t copy_intact(std::byte* destination, const std::byte* source,
                                      const void* trailers, Place place, std::size_t blocks);

enum class Cache { keep, bypass };

/// `sum` of the bytes that it copies. `destination` is aligned to 64 bytes.
void copy_and_sum(std::byte* destination, const std::byte* source, std::size_t blocks, Cache cache,
                  std::uint32_t* sums);

/// Copies and verifies in one pass, and returns how many leading blocks landed intact. The source
/// and its trailers may change meanwhile. After a mismatch the rest of `destination` is unknown.
/// There the runs start `stride` bytes apart.
[[nodiscard]] std::size_t copy_verified(std::byte* destination, const std::byte* source,
                                        const void* trailers, Place place, std::size_t blocks,
                                        Cache cache = Cache::keep, std::uint32_t* sums = nullptr,
                                        std::size_t stride = kRunBytes);

}  // namespace farspan::codec
