#pragma once

#include "client/layout.hpp"
#include "protocol/lookups.hpp"

namespace farspan::client {

/// Some rows of a lookup that lie on one node: what one request asks for. If the client has to add
/// them up instead, it does so in the same order, and so gets the same bits.
struct Lot {
  /// Null if no one node has its rows.
  Peer* peer = nullptr;
  protocol::LookupRequest request{};
  /// For each of the request's rows, its place among the lookup's indices.
  std::vector<std::size_t> places{};
  /// For each of the request's bags, its number in the lookup.
  std::vector<std::size_t> bags{};
  /// `width` for each of those.
  std::vector<float> sums{};
  /// Unless it is empty, why the client has to do it.
  std::string obstacle{};
};

/// Sorts the rows by node, keeping their order. The arguments have been checked.
[[nodiscard]] std::vector<Lot> cut_into_lots(const Layout& layout, const Table& table,
                                             const Bags& bags);

}  // namespace farspan::client
