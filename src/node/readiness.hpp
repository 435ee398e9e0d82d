#pragma once

#include "control/ledger.hpp"

namespace farspan::node {

/// Why a rolling restart must not go on from this node to the next yet, or nothing. It reads the
/// catalog, and throws if that is away.
std::optional<std::string> why_not_ready(std::uint64_t self, const control::Ledger& ledger);

}  // namespace farspan::node
