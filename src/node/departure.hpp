#pragma once

#include "control/ledger.hpp"
#include "node/store/hall.hpp"

namespace farspan::node {

/// What becomes of the catalog when this node stops.
enum class CatalogFate { stays, pauses, ends };

/// Node::drain: has the pool take over this node's slabs, and returns what is left.
std::vector<Holding> depart(std::uint64_t self, SlabTable& slabs, const StoreHall& stores,
                            const control::Ledger& ledger, CatalogFate fate, Duration timeout,
                            const std::function<bool()>& is_cut_short);

}  // namespace farspan::node
