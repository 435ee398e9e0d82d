#pragma once

#include "control/ledger.hpp"
#include "farspan/status.hpp"

namespace farspan::control {

/// What the caller may see. Unless it `is_whole`, that is the nodes and its own named regions.
PoolStatus pool_status(const Ledger& ledger, const protocol::Identity& caller, bool is_whole);

}  // namespace farspan::control
