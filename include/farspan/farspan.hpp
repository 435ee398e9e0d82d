#pragma once

// The whole public API. Start at farspan::connect in pool.hpp.

#include <string_view>

#include "farspan/doctor.hpp"
#include "farspan/error.hpp"
#include "farspan/file.hpp"
#include "farspan/group.hpp"
#include "farspan/managed.hpp"
#include "farspan/node.hpp"
#include "farspan/plan.hpp"
#include "farspan/pool.hpp"
#include "farspan/topology.hpp"

namespace farspan {

/// The library's version, as MAJOR.MINOR.PATCH.
FARSPAN_API std::string_view version() noexcept;

}  // namespace farspan
