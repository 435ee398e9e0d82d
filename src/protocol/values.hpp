#pragma once

#include <span>

#include "codec/value_sums.hpp"
#include "protocol/wire.hpp"

/// The payloads of requests about a store's values.
///
/// A node knows entries, by their digests. An entry of up to kMaxEntryBytes holds a value. A larger
/// one is a head, which holds nothing: its value lies in segments, each an entry of its own.
namespace farspan::protocol {

inline constexpr std::uint64_t kMaxEntryBytes = 128_MiB;
inline constexpr std::uint64_t kSegmentBytes = 32_MiB;
inline constexpr std::uint32_t kMaxPutBytes = 256_KiB;
inline constexpr std::uint32_t kMaxGetBytes = 1_MiB;
inline constexpr std::size_t kMaxQueries = 256;
inline constexpr Duration kLongestPin = std::chrono::hours(1);

struct ValueRequest {
  /// For `value_ask`. `discard` removes an entry that has been found damaged.
  enum class Query : std::uint8_t { look, pin, remove, discard };

  // Flags. Unknown ones are ignored.
  /// This part of a get, or this look, counts as a read of the entry.
  static constexpr std::uint16_t kCounts = 1;
  /// The bytes are to be copied while nothing can evict them.
  static constexpr std::uint16_t kCarefully = 2;
  /// The client would rather read by itself: over a Unix socket from the store's memfd, and
  /// otherwise by RDMA. With the second, it lacks that memfd.
  static constexpr std::uint16_t kLocate = 4;
  static constexpr std::uint16_t kWantsWindow = 8;
  /// A put by a node that is being drained, which has no `seed`. Header::slab has the tenant's id.
  static constexpr std::uint16_t kHandsOver = 16;

  std::uint64_t store = 0;
  codec::KeyDigest digest{};
  /// Tells one put of a key from all others, and is never 0. Unless it is 0, any other request is
  /// for that put's entry only.
  std::uint64_t stamp = 0;
  /// Of the entry. For a get, 0 is any.
  std::uint64_t size = 0;
  /// For a put, so that the node can verify the bytes.
  std::uint64_t seed = 0;
  /// The part to move. It starts a chunk, and ends one or the entry. A get may ask for the whole
  /// last chunk, and gets zeros beyond the entry.
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
  std::uint32_t pin_ms = 0;
  std::uint16_t flags = 0;
  Query query{};
  /// How hot an entry that is handed over was.
  std::uint8_t standing = 0;

  [[nodiscard]] std::size_t sum_bytes() const {
    return codec::chunks_in(bytes) * sizeof(std::uint64_t);
  }
};
static_assert(sizeof(ValueRequest) == 64);

/// What a node has under a digest.
struct ValueFacts {
  /// 0 if nothing.
  std::uint64_t stamp = 0;
  std::uint64_t size = 0;

  [[nodiscard]] bool is_there() const { return stamp != 0; }
  [[nodiscard]] bool is_head() const { return size > kMaxEntryBytes; }
};

/// In the reply to `value_get` the bytes start here, after ValueFacts, the sums and some zeros.
/// Some processors copy at under half their speed between addresses that differ modulo 32.
constexpr std::size_t get_head_bytes(std::size_t sum_bytes) {
  return (sizeof(ValueFacts) + sum_bytes + 31) / 32 * 32;
}

/// Where a stretch of an entry lay a moment ago. For RDMA, a key for each of the node's NICs
/// follows.
struct ValueLocation {
  std::uint64_t address = 0;
  std::uint32_t bytes = 0;
  std::uint32_t keys = 0;
};

/// The payload of `value_put`.
struct ValuePart {
  ValueRequest request;
  std::span<const std::byte> sums;
  std::span<const std::byte> bytes;
};

// These throw ErrorCode::protocol for what is malformed.

/// The request that `payload` starts with.
[[nodiscard]] ValueRequest parse_request(std::span<const std::byte> payload);
[[nodiscard]] ValueRequest parse_get(std::span<const std::byte> payload);
[[nodiscard]] ValuePart parse_put(std::span<const std::byte> payload);

}  // namespace farspan::protocol
