#pragma once

#include "base/descriptor.hpp"

/// Memory that a node shows to its clients.
namespace farspan::node {

/// The descriptor for clients, by which nobody can write. Afterwards the file cannot be opened anew
/// for writing.
Descriptor reopen_for_clients(int file);

}  // namespace farspan::node
