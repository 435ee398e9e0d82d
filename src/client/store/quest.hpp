#pragma once

#include <cstddef>

namespace farspan::client {

class Shift;

/// Sees one key of the shift's batch through: over its copies, and if it is split, its segments.
void start_quest(Shift& shift, std::size_t item);

}  // namespace farspan::client
