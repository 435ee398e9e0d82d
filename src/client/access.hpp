#pragma once

#include "base/settings.hpp"
#include "transport/link.hpp"

namespace farspan::client {

/// How a client with these settings proves who it is on its data connections. Throws
/// invalid_argument if its token or secret cannot be read.
transport::Access access_for(const ClientSettings& settings);

}  // namespace farspan::client
