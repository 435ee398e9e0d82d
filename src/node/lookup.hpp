#pragma once

#include "node/slab.hpp"
#include "protocol/lookups.hpp"

namespace farspan::node {

/// Adds up each bag's rows, from blocks that have just been verified. `slabs` are those that the
/// request names. It never waits for a disk: a slab that is spilled makes it throw `busy`.
[[nodiscard]] std::vector<float> pool_rows(const protocol::LookupRequest& request,
                                           std::span<const std::shared_ptr<Slab>> slabs);

}  // namespace farspan::node
