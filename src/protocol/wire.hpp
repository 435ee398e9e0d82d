#pragma once

#include <cstdint>

#include "codec/block.hpp"
#include "farspan/units.hpp"

/// A connection carries frames: a Header, then `payload_bytes` bytes. Each request gets one reply
/// with the same type and tag, in any order. The first request is `hello`. Where nodes have a
/// secret, TLS comes before it.
namespace farspan::protocol {

/// The range of wire versions that this build speaks.
inline constexpr std::uint32_t kOldestWireVersion = 1;
inline constexpr std::uint32_t kWireVersion = 1;

/// The numbers never change. A node answers one that it does not know with `unsupported`.
enum class Type : std::uint8_t {
  hello = 1,  ///< Hello, answered by Hello.
  ping = 2,

  // Data. Blocks travel as all their trailers, then all their bytes.
  read = 8,    ///< The reply may be torn by a write that overlaps it.
  reread = 9,  ///< Copied and verified under the blocks' lock. A bad one gets a zero trailer.
  write = 10,
  map = 11,      ///< Answered by SlabGrant and a read-only memfd. Unix sockets only.
  survey = 12,   ///< Like `reread`, but only the trailers are sent.
  install = 13,  ///< A write by repair: of any epoch, and it skips the blocks that are later.
  heat = 14,     ///< An array of Heat.
  credit = 15,   ///< For RDMA reads, or if `block` is 1 for writes. Answered, in turn, by Credit.

  // See rdma.hpp. A node without RDMA answers `unsupported`, and says why.
  rdma_offer = 16,    ///< Answered by RdmaOffer.
  rdma_connect = 17,  ///< An RdmaConnect, answered by RdmaAccept.
  rdma_grant = 18,    ///< Names a slab. Answered by RdmaGrant.
  pull = 19,          ///< A write whose blocks the node reads from the client. Queue pairs only.

  // About a store's values. See values.hpp.
  value_put = 20,   ///< A ValueRequest, the part's sums, its bytes. Answered by ValueFacts.
  value_get = 21,   ///< A ValueRequest. Answered by ValueFacts, sums and bytes, or see kBrief.
  value_ask = 22,   ///< An array of ValueRequest. Answered by one of ValueFacts.
  value_pull = 23,  ///< What `pull` is to `write`, for `value_put`.

  lookup = 24,  ///< Adds up rows of a table. See lookups.hpp.

  // From a client to any node: a RegionRequest, answered by a RegionReply unless noted.
  attach = 32,
  create = 33,
  open = 34,
  grow = 35,
  publish = 36,
  release = 37,
  remove = 38,
  list = 39,          ///< Answered by PoolStatus, with named regions only.
  status = 40,        ///< Answered by PoolStatus.
  revise = 41,        ///< For the latest layout, after a writer's reports have been acted on.
  drain = 42,         ///< A DrainRequest, answered by a DrainReply.
  undrain = 43,       ///< A DrainRequest.
  store_open = 44,    ///< A StoreRequest, answered by a StoreReply.
  store_remove = 45,  ///< A StoreRequest.
  share = 46,
  tenant = 47,    ///< A TenantRequest, answered by a TenantReply.
  activity = 48,  ///< An ActivityRequest, answered by an ActivityReply about that node alone.

  // Between nodes: a SlabOrder.
  reserve = 64,
  fence = 65,   ///< Answered by a SlabList of what the node holds of the region.
  review = 66,  ///< Compare your slabs of this region with the catalog, and make them match.
  review_tenants = 67,  ///< No payload. Take over the catalog's tokens, weights and quotas.

  // To the node that hosts the built-in catalog: a CatalogRequest, answered by a CatalogReply.
  catalog_get = 96,
  catalog_list = 97,
  catalog_commit = 98,
  catalog_renew = 99,
  catalog_locate = 100,  ///< To any node. Answered by CatalogLocation.
};

inline constexpr std::uint16_t kMagic = 0xFA75;

struct Header {
  std::uint16_t magic = kMagic;
  Type type{};
  /// In a reply: 0, or an ErrorCode, in which case the payload is the message.
  std::uint8_t status = 0;
  std::uint32_t payload_bytes = 0;
  std::uint32_t tag = 0;
  // The rest is for data requests.
  std::uint32_t epoch = 0;
  std::uint64_t slab = 0;
  std::uint32_t block = 0;
  std::uint16_t blocks = 0;
  /// Unknown ones are ignored.
  std::uint16_t flags = 0;
};
static_assert(sizeof(Header) == 32);

/// A flag in the reply to `read`, `reread` or `map`: the slab is on its node's disk, so its window
/// shows holes and it has no grant. A later reply without the flag says that it is back.
inline constexpr std::uint16_t kSpilled = 1;
/// In the reply to `value_get`: it has no bytes. Either it has only ValueFacts, because there is no
/// such part, or after the sums come ValueLocations.
inline constexpr std::uint16_t kBrief = 2;
/// A descriptor comes with the reply, as it always does with that to `map`.
inline constexpr std::uint16_t kHasDescriptor = 4;
/// In a `read` on a pipe, and its reply: the bytes of the blocks travel as cargo, for a GPU.
inline constexpr std::uint16_t kAsCargo = 8;

/// How often a client has used a slab since its last report. A node cannot see one-sided reads.
struct Heat {
  std::uint64_t slab = 0;
  std::uint64_t uses = 0;
};

/// What a client may move by RDMA before it asks again.
struct Credit {
  /// None if the client's turn has not come yet: it keeps its place, and asks again.
  std::uint64_t bytes = 0;
  /// For this long it may move any amount, since it has the node to itself.
  std::uint64_t free_microseconds = 0;
};

/// A data request stays within one aligned group of this many blocks of its slab (1 MiB).
inline constexpr std::uint32_t kGroupBlocks = 256;
inline constexpr std::uint32_t kMaxSlabBlocks = 1_GiB / codec::kBlockBytes;

/// The longest payload that a node accepts with a request.
constexpr std::uint32_t max_payload_bytes(Type type) {
  if (type == Type::write || type == Type::install) return kGroupBlocks * codec::kStoredBlockBytes;
  if (type == Type::value_put) return 256_KiB + 192;
  return type == Type::catalog_commit ? 4_MiB : 16_KiB;
}
inline constexpr std::uint32_t kMaxReplyBytes = 256_MiB;

}  // namespace farspan::protocol
