#include "topology/numa.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "base/text.hpp"
#include "topology/interfaces.hpp"
#include "topology/sysfs.hpp"
#include "topology/words.hpp"

namespace farspan::topology {
namespace {

constexpr unsigned kWordBits = 8 * sizeof(unsigned long);
using Bitmap = std::array<unsigned long, (kMaxListed + 1) / kWordBits>;

Bitmap to_bitmap(const std::vector<unsigned>& numbers) {
  Bitmap bitmap{};
  for (const unsigned n : numbers) bitmap.at(n / kWordBits) |= 1UL << n % kWordBits;
  return bitmap;
}

std::vector<unsigned> read_ranges(const std::string& path) {
  return parse_ranges(read_system_file(path)).value_or(std::vector<unsigned>{});
}

std::optional<unsigned> read_node(const std::string& path) {
  if (read_ranges("/sys/devices/system/node/online").size() < 2) return std::nullopt;
  return parse_unsigned(read_system_file(path));
}

/// A bond, VLAN or bridge has the node of the interfaces below it, if they agree.
std::optional<unsigned> node_of_interface(const std::string& name, unsigned depth) {
  const std::string folder = "/sys/class/net/" + name;
  // virtio puts a device of its own between the interface and PCI.
  for (const char* file : {"/device/numa_node", "/device/../numa_node"}) {
    if (system_has(folder + file)) return read_node(folder + file);
  }
  std::vector<std::optional<unsigned>> nodes;
  for (const std::string& entry : list_system_folder(folder)) {
    if (depth < 4 && entry.starts_with("lower_"))
      add_once(nodes, node_of_interface(entry.substr(6), depth + 1));
  }
  return nodes.size() == 1 ? nodes[0] : std::nullopt;
}

}  // namespace

std::optional<unsigned> numa_node_of_device(const std::string& bus_id) {
  return read_node(pci_path(bus_id) + "/numa_node");
}

std::optional<unsigned> numa_node_of_address(const std::string& address) {
  const auto name = interface_of_address(address);
  return name ? node_of_interface(*name, 0) : std::nullopt;
}

std::vector<unsigned> memory_nodes() { return read_ranges("/sys/devices/system/node/has_memory"); }

std::uint64_t node_bytes(unsigned node) {
  const std::string text =
      read_system_file("/sys/devices/system/node/node" + std::to_string(node) + "/meminfo");
  constexpr std::string_view kLabel = "MemTotal:";
  const std::size_t at = text.find(kLabel);
  if (at == std::string::npos) return UINT64_MAX;
  return std::strtoull(text.c_str() + at + kLabel.size(), nullptr, 10) * 1024;
}

bool prefer_node(void* data, std::size_t size, unsigned node) {
  if (node > kMaxListed) return false;
  const Bitmap nodes = to_bitmap({node});
  return syscall(SYS_mbind, data, size, MPOL_PREFERRED, nodes.data(), node + 2UL, 0) == 0;
}

std::vector<unsigned> thread_cpus(pthread_t thread) {
  Bitmap bitmap{};
  std::vector<unsigned> cpus;
  if (pthread_getaffinity_np(thread, sizeof bitmap, reinterpret_cast<cpu_set_t*>(bitmap.data())) !=
      0)
    return cpus;
  for (unsigned cpu = 0; cpu <= kMaxListed; ++cpu) {
    if ((bitmap[cpu / kWordBits] >> cpu % kWordBits & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

bool set_thread_cpus(const std::vector<unsigned>& cpus, pthread_t thread) {
  const Bitmap bitmap = to_bitmap(cpus);
  return pthread_setaffinity_np(thread, sizeof bitmap,
                                reinterpret_cast<const cpu_set_t*>(bitmap.data())) == 0;
}

std::vector<unsigned> cpus_on_nodes(const std::vector<unsigned>& nodes,
                                    const std::vector<unsigned>& allowed) {
  std::vector<unsigned> cpus;
  for (const unsigned node : nodes) {
    for (const unsigned cpu :
         read_ranges("/sys/devices/system/node/node" + std::to_string(node) + "/cpulist")) {
      if (std::binary_search(allowed.begin(), allowed.end(), cpu)) cpus.push_back(cpu);
    }
  }
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

void Seat::approach(unsigned node, pthread_t thread) {
  if (nodes_.empty()) allowed_ = thread_cpus(thread);
  add_once(nodes_, node);
  const std::vector<unsigned> cpus = cpus_on_nodes(nodes_, allowed_);
  if (!cpus.empty()) set_thread_cpus(cpus, thread);
}

}  // namespace farspan::topology
