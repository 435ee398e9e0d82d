#pragma once

#include "control/ledger.hpp"

namespace farspan::node {

/// Why a rolling restart must not go on from this node to the next yet, or nothing. It reads the
/// catalog, and throws if that is away.
///
/// A node waits for the pool's repairs only until it has been ready once. Later ones are not its
/// restart's doing, and Kubernetes replaces at once all the old pods that are not ready. From then
/// on a call reads three keys, whatever the pool's size.
std::optional<std::string> why_not_ready(std::uint64_t self, const control::Ledger& ledger);

}  // namespace farspan::node
