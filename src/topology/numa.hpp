#pragma once

// Puts the runtime's memory and threads near its devices. Finding the whole graph takes tenths of
// a second, so these ask the kernel for the one edge that they need.

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace farspan::topology {

/// The NUMA node of a PCI device, or of the NIC that has a numeric IP address. Nothing if the
/// kernel does not say, or the machine has only one node.
std::optional<unsigned> numa_node_of_device(const std::string& bus_id);
std::optional<unsigned> numa_node_of_address(const std::string& address);

/// The nodes that have memory.
std::vector<unsigned> memory_nodes();
/// All that one has, used or not. The most there can be if the kernel does not say.
std::uint64_t node_bytes(unsigned node);

/// Asks that pages of this range which are not there yet come from `node`, and from others once it
/// is full. Returns whether the kernel agreed; a container may forbid it.
bool prefer_node(void* data, std::size_t size, unsigned node);

/// The CPUs that a thread may run on, ascending.
std::vector<unsigned> thread_cpus(pthread_t thread = pthread_self());
/// Threads that it starts inherit them. Returns whether the kernel agreed.
bool set_thread_cpus(const std::vector<unsigned>& cpus, pthread_t thread = pthread_self());

/// Those of `allowed` that are on any of these nodes.
std::vector<unsigned> cpus_on_nodes(const std::vector<unsigned>& nodes,
                                    const std::vector<unsigned>& allowed);

/// Keeps one thread on the NUMA nodes of the devices that it serves, within the CPUs that it had.
class Seat {
 public:
  /// Adds a device's node. The thread stays where it is if it may use none of the nodes' CPUs.
  void approach(unsigned node, pthread_t thread);

 private:
  std::vector<unsigned> nodes_;
  std::vector<unsigned> allowed_;
};

}  // namespace farspan::topology
