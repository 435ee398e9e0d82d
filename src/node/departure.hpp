#pragma once

#include "control/ledger.hpp"
#include "node/store/hall.hpp"

namespace farspan::node {

/// What becomes of the catalog when this node stops.
enum class CatalogFate { stays, pauses, ends };

/// Node::drain: has the pool take over this node's slabs, and returns what is left.
/// `has_pool_ended` says whether another node has taken the catalog with it for good.
std::vector<Holding> depart(std::uint64_t self, SlabTable& slabs, const StoreHall& stores,
                            const control::Ledger& ledger, CatalogFate fate, Duration timeout,
                            const std::function<bool()>& is_cut_short,
                            const std::function<bool()>& has_pool_ended);

}  // namespace farspan::node
