#pragma once

#include "transport/dpdk/setup.hpp"

namespace farspan::transport::dpdk {

class Station;

/// Loads the plug-in and starts DPDK, the first time. Later calls have the same outcome. Throws
/// unsupported, with the cause and the fix.
Library& start_library(const Setup& setup);

/// The process's one station, which it keeps for good. Throws like start_library, and also if
/// the station has other settings. Call it on a user's thread, since it loads kernels.
Station& open_station(const Setup& setup);

}  // namespace farspan::transport::dpdk
