#pragma once

#include <array>
#include <span>

#include "protocol/rdma.hpp"

/// Which of this machine's NICs talks to which of a node's, and by which addresses.
namespace farspan::transport::rdma {

using Gid = std::array<std::uint8_t, 16>;

/// Throws ErrorCode::protocol if it is malformed.
Gid parse_gid(const std::string& text);
std::string format_gid(const Gid& gid);
/// As people know it: an IPv4 address without its prefix.
std::string_view plain_gid(std::string_view text);

struct Pairing {
  std::size_t remote_nic = 0;
  std::string local_gid;
  std::string remote_gid;

  friend bool operator==(const Pairing&, const Pairing&) = default;
};

/// For each local NIC, the ways to the node that are worth trying, best first: within one subnet,
/// then routed, and link-local addresses only if no NIC has anything better. `seed` spreads clients
/// over a node's NICs. Throws `unavailable`, with both sides' addresses, if there is no way at all.
std::vector<std::vector<Pairing>> pair_nics(std::span<const protocol::RdmaNic> local,
                                            std::span<const protocol::RdmaNic> remote,
                                            std::uint64_t seed);

}  // namespace farspan::transport::rdma
