#pragma once

#include <string>
#include <vector>

#include "protocol/wire.hpp"

/// What the `rdma` transport adds. Queue pairs are set up over a TCP connection and end with it.
/// On a queue pair the client reads slabs by itself, and sends `write`, `value_put` and their
/// pulls, one to a message. Each gets one reply.
namespace farspan::protocol {

struct RdmaAddress {
  /// As an IPv6 address is written.
  std::string gid{};
  /// How many of its leading bits name its subnet.
  std::uint32_t prefix_bits = 0;

  void fields(auto& field) {
    field("gid", gid);
    field("prefix_bits", prefix_bits);
  }
};

/// One port of an RDMA device.
struct RdmaNic {
  std::string name{};
  /// RoCE v2, or else InfiniBand.
  bool is_ethernet = false;
  std::uint32_t mbit_per_s = 0;
  std::vector<RdmaAddress> addresses{};

  void fields(auto& field) {
    field("name", name);
    field("is_ethernet", is_ethernet);
    field("mbit_per_s", mbit_per_s);
    field("addresses", addresses);
  }
};

struct RdmaOffer {
  /// Always the same ones in the same order. One that is down has no addresses.
  std::vector<RdmaNic> nics{};
  /// Tenants share the node's link, so the client is to ask for `credit`.
  bool paces = false;

  void fields(auto& field) {
    field("nics", nics);
    field("paces", paces);
  }
};

/// One end of a queue pair.
struct RdmaEnd {
  std::string gid{};
  std::uint16_t lid = 0;
  /// The InfiniBand partition, without the bit for full membership. The client's holds for both.
  std::uint16_t partition = 0x7FFF;
  std::uint32_t number = 0;
  std::uint32_t first_sequence = 0;
  std::uint32_t mtu = 0;
  /// How many reads it can be answering at once.
  std::uint8_t reads = 0;
  /// The client's choice holds for both ends.
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;

  void fields(auto& field) {
    field("gid", gid);
    field("lid", lid);
    field("partition", partition);
    field("number", number);
    field("first_sequence", first_sequence);
    field("mtu", mtu);
    field("reads", reads);
    field("traffic_class", traffic_class);
    field("service_level", service_level);
  }
};

struct RdmaConnect {
  /// It replaces the connection's earlier queue pair with this number.
  std::uint8_t rail = 0;
  /// The node's NIC, by its place in the offer, and the address of it to use.
  std::uint8_t nic = 0;
  std::string gid{};
  RdmaEnd client{};

  void fields(auto& field) {
    field("rail", rail);
    field("nic", nic);
    field("gid", gid);
    field("client", client);
  }
};

/// Memory that can be read through a node's NICs.
struct RdmaRange {
  std::uint64_t address = 0;
  /// By the NIC's place in the offer.
  std::vector<std::uint32_t> keys{};

  void fields(auto& field) {
    field("address", address);
    field("keys", keys);
  }
};

struct RdmaAccept {
  RdmaEnd node{};
  /// One block of zeros, for trying the path with packets of full size.
  RdmaRange probe{};

  void fields(auto& field) {
    field("node", node);
    field("probe", probe);
  }
};

/// The right to read one slab. It ends when the slab is freed or cut down.
struct RdmaGrant {
  RdmaRange blocks{};
  RdmaRange trailers{};

  void fields(auto& field) {
    field("blocks", blocks);
    field("trailers", trailers);
  }
};

/// The payload of `pull` is this and the trailers. The node reads the blocks from the client.
struct PullSource {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  /// From the start of one run to that of the next.
  std::uint32_t stride = 0;
};
static_assert(sizeof(PullSource) == 16);

inline constexpr std::size_t kMaxRdmaNics = 32;
/// A `write` on a queue pair carries this many blocks at most, and a `pull` names this many.
inline constexpr std::uint32_t kMaxInlineBlocks = 2;
inline constexpr std::uint32_t kMaxPullBlocks = 128;
inline constexpr std::size_t kRdmaRequestBytes =
    sizeof(Header) + kMaxInlineBlocks * codec::kStoredBlockBytes;
inline constexpr std::size_t kRdmaReplyBytes = 256;
static_assert(sizeof(Header) + sizeof(PullSource) + kMaxPullBlocks * sizeof(codec::Trailer) <=
              kRdmaRequestBytes);

/// The requests that may be unanswered on a queue pair. Until its first reply there may be only
/// one, so that readers cost a node little memory.
inline constexpr std::size_t kRdmaCredits = 32;

}  // namespace farspan::protocol
