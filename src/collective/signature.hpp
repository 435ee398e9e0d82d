#pragma once

#include <span>
#include <string>

#include "protocol/groups.hpp"

namespace farspan::collective {

using protocol::Signature;

constexpr bool is_pairwise(Collective collective) {
  return collective == Collective::send || collective == Collective::receive;
}

constexpr bool has_root(Collective collective) {
  return collective == Collective::reduce || collective == Collective::broadcast ||
         collective == Collective::gather || collective == Collective::scatter;
}

constexpr bool reduces(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::reduce_scatter;
}

/// Whether two calls of one rank are numbered together.
constexpr bool is_same_sequence(const Signature& a, const Signature& b) {
  return is_pairwise(a.collective) ? a.collective == b.collective && a.root == b.root
                                   : !is_pairwise(b.collective);
}

/// What another rank must call to match this call of `rank`.
Signature counterpart(Signature call, unsigned rank);

/// Every message of a call carries it. It is the same for calls that match.
std::uint64_t digest_of(const Signature& call);

/// "all_reduce(1024 float32, sum)". The algorithm is left out unless it `shows_algorithm`.
std::string describe(const Signature& call, bool shows_algorithm = false);
/// "collective 7", or "send 2 to rank 3".
std::string name_call(const Signature& call);

/// "rank 3", or "ranks 0-2, 5". `ranks` ascend.
std::string name_ranks(std::span<const unsigned> ranks);

}  // namespace farspan::collective
