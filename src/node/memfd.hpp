#pragma once

#include "base/descriptor.hpp"
#include "base/pages.hpp"

/// Memory that a node shows to its clients.
namespace farspan::node {

/// The descriptor for clients, by which nobody can write. Afterwards the file cannot be opened anew
/// for writing.
Descriptor reopen_for_clients(int file);

/// Makes a stretch of the file real memory, so that touching it can never raise SIGBUS.
void commit(int file, const Pages& memory, std::size_t from, std::size_t size);

// Older C libraries lack the names, and older kernels refuse the advice, which does no harm.
inline constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, Linux 5.14
inline constexpr int kCollapse = 25;       // MADV_COLLAPSE, Linux 6.1

}  // namespace farspan::node
