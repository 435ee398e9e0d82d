#include "farspan/statistics.hpp"

#include "api/handle.hpp"
#include "client/pool.hpp"
#include "farspan/pool.hpp"

namespace farspan {

Statistics Pool::statistics() const { return usable(state_).statistics(); }

}  // namespace farspan
