#pragma once

#include "farspan/pool.hpp"

/// A process that serves its own machine's swap must never wait for that swap.
namespace farspan::nbdkit {

/// Keeps this thread's allocations from starting I/O to reclaim memory, hides the process from the
/// OOM killer, and lifts its limit on locked memory. Threads and children inherit all three, and
/// they outlast `nbdkit --user`. Throws without CAP_SYS_RESOURCE.
void claim_swap_privileges();

/// Locks each page of the process, present or future, from its first use. A fork undoes it.
///
/// Locking them at once would also fill every thread's stack, and every slab that the shm transport
/// maps: the whole region, where its nodes are on this machine.
void lock_memory();

/// Brings in and locks the code that has been loaded, so that no request waits for a disk.
void lock_code();

/// Logs a warning for each node on this machine that holds a part of the pool's open regions.
void warn_of_local_nodes(const Pool& pool);

}  // namespace farspan::nbdkit
