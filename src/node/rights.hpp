#pragma once

#include "protocol/credentials.hpp"
#include "protocol/wire.hpp"

namespace farspan::node {

/// Throws `denied` unless such a caller may make such a request. `is_protected` is the
/// connection's. Whose data the request is about is checked where that is found.
void check_rights(protocol::Type type, protocol::Role role, bool is_protected);

}  // namespace farspan::node
