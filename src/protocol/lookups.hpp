#pragma once

#include <string>
#include <vector>

#include "codec/rows.hpp"
#include "protocol/wire.hpp"

/// The request `lookup`: a LookupHead, the slabs' ids, and a LookupRow for each row. Its reply is a
/// LookupSeal, and then `width` floats for each bag. The header's `blocks` is only its weight.
namespace farspan::protocol {

/// They bound the time for which one request holds a node's thread, and its reply.
inline constexpr std::size_t kMaxLookupRows = 512;
inline constexpr std::size_t kMaxLookupNumbers = 256_KiB;

struct LookupHead {
  std::uint32_t width = 0;
  Scalar type{};
  std::uint8_t unused = 0;
  std::uint16_t slabs = 0;
};

struct LookupRow {
  /// Of its first byte, in the slab's blocks.
  std::uint32_t offset = 0;
  /// In the request's list.
  std::uint16_t slab = 0;
  /// 1 for the last row of a bag.
  std::uint16_t ends_bag = 0;
  float weight = 1;
};

/// The client cannot check blocks that it never sees. This shows that the node, which has, got the
/// request intact, and that the sums are the ones that it sent.
struct LookupSeal {
  std::uint64_t request = 0;
  std::uint64_t sums = 0;

  static LookupSeal of(std::span<const std::byte> request, std::span<const float> sums);
  friend bool operator==(const LookupSeal&, const LookupSeal&) = default;
};

static_assert(sizeof(LookupHead) == 8 && sizeof(LookupRow) == 12 && sizeof(LookupSeal) == 16);
static_assert(sizeof(LookupHead) + kMaxLookupRows * (sizeof(LookupRow) + sizeof(std::uint64_t)) <=
              max_payload_bytes(Type::lookup));

struct LookupRequest {
  std::uint32_t width = 0;
  Scalar type{};
  std::vector<std::uint64_t> slabs{};
  std::vector<LookupRow> rows{};

  [[nodiscard]] std::size_t row_bytes() const { return width * codec::bytes_of(type); }
  [[nodiscard]] std::size_t bags() const;
  [[nodiscard]] std::vector<std::byte> pack() const;
  /// Throws unless it is well formed, and within the limits.
  static LookupRequest unpack(std::span<const std::byte> payload);
};

}  // namespace farspan::protocol
