#include "farspan/stats.hpp"

#include "api/handle.hpp"
#include "client/pool.hpp"
#include "farspan/pool.hpp"

namespace farspan {

ClientStats Pool::stats() const { return usable(state_).stats(); }

}  // namespace farspan
