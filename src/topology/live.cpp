// This machine: hwloc's tree, NVML's GPUs, and the kernel's word on links and drivers.

#include <hwloc.h>
#include <unistd.h>

#include <memory>
#include <mutex>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "topology/graph.hpp"
#include "topology/nvml.hpp"
#include "topology/readers.hpp"
#include "topology/sysfs.hpp"

namespace farspan {
namespace topology {
namespace {

/// By way of its XML, so that a saved machine and a live one are read alike.
Machine read_hwloc() {
  // It calls libudev, which is for one thread at a time.
  static std::mutex turn;
  const std::lock_guard lock(turn);
  // One tree is never destroyed, which keeps the plug-ins loaded. That for PCI leaks as it unloads.
  static hwloc_topology_t anchor = nullptr;
  if (anchor == nullptr && hwloc_topology_init(&anchor) != 0) fail_errno("start hwloc");
  hwloc_topology_t tree = nullptr;
  if (hwloc_topology_init(&tree) != 0) fail_errno("start hwloc");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(tree,
                                                                          hwloc_topology_destroy);
  // These would wake every GPU, or call X servers. x86 moves the thread over all CPUs.
  for (const char* component : {"cuda", "gl", "levelzero", "nvml", "opencl", "rsmi", "x86"}) {
    hwloc_topology_set_components(tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  char* xml = nullptr;
  int size = 0;
  if (hwloc_topology_load(tree) != 0 ||
      hwloc_topology_export_xmlbuffer(tree, &xml, &size, 0) != 0) {
    fail_errno("read this machine with hwloc");
  }
  const std::string text = xml;
  hwloc_free_xmlbuffer(tree, xml);
  Machine machine = read_xml("hwloc", text).value().machine;
  machine.sources = {"hwloc"};
  return machine;
}

void read_link(PciLocation& pci) {
  const auto read = [folder = pci_path(pci.bus_id)](const std::string& which) {
    return make_pcie_link(
        read_system_file(folder + which + "_link_speed"),
        parse_unsigned(read_system_file(folder + which + "_link_width")).value_or(0));
  };
  if (const PcieLink link = read("/current"); link.width != 0) pci.link = link;
  pci.max_link = read("/max");
}

/// A container's sysfs shows all adapters, and /dev only its own.
bool may_open(const std::string& adapter) {
  const auto names = list_system_folder(adapter + "/device/infiniband_verbs");
  return std::any_of(names.begin(), names.end(), [](const std::string& name) {
    return access(system_path("/dev/infiniband/" + name).c_str(), R_OK | W_OK) == 0;
  });
}

void read_nic(Nic& nic, bool has_gpudirect) {
  read_link(nic.pci);
  const std::string adapter = "/sys/class/infiniband/" + nic.name;
  if (system_has(adapter)) {
    const auto ports = list_system_folder(adapter + "/ports");
    const auto active = std::find_if(ports.begin(), ports.end(), [&](const std::string& port) {
      return read_system_file(adapter + "/ports/" + port + "/state").ends_with("ACTIVE");
    });
    nic.usable = active != ports.end() && may_open(adapter);
    if (active != ports.end())
      nic.gbit_per_s =
          number_after(read_system_file(adapter + "/ports/" + *active + "/rate"), "").value_or(0);
    nic.gpudirect_rdma = has_gpudirect;
  } else if (nic.netdev.empty()) {
    if (system_has(pci_path(nic.pci.bus_id)))
      nic.usable = false;  // No driver, or in another namespace.
  } else if (const std::string folder = "/sys/class/net/" + nic.netdev; system_has(folder)) {
    nic.usable = read_system_file(folder + "/operstate") != "down";
    nic.gbit_per_s = parse_unsigned(read_system_file(folder + "/speed")).value_or(0) / 1000.0;
  }
}

/// NVML knows which GPUs are ours, and hwloc where they are.
void adopt_gpus(Machine& machine, Machine driver) {
  const std::size_t on_the_bus = machine.gpus.size();
  for (Gpu& gpu : driver.gpus) {
    for (const Gpu& placed : machine.gpus) {
      if (placed.pci.bus_id != gpu.pci.bus_id) continue;
      const PcieLink link = std::exchange(gpu.pci, placed.pci).link;
      if (link.width != 0) gpu.pci.link = link;
      gpu.cpus = placed.cpus;
    }
  }
  machine.gpus = std::move(driver.gpus);
  machine.sources.push_back(driver.sources[0]);
  machine.notes.insert(machine.notes.end(), driver.notes.begin(), driver.notes.end());
  if (on_the_bus > machine.gpus.size()) {
    machine.notes.push_back(
        fmt::format("The driver shows {} of the {} GPUs on the bus, as it does in a container.",
                    machine.gpus.size(), on_the_bus));
  }
}

}  // namespace
}  // namespace topology

Machine discover_machine(const MachineOptions& options) {
  using namespace topology;
  Machine machine = read_hwloc();
  try {
    adopt_gpus(machine, nvml::read_gpus());
  } catch (const Error& error) {
    machine.notes.push_back(fmt::format("No GPU was asked: {}.", error.what()));
  }
  // The open driver exports dma-buf.
  const bool has_gpudirect =
      system_has("/sys/module/nvidia_peermem") || system_has("/sys/module/nv_peer_mem") ||
      system_has("/sys/module/efa_nv_peermem") ||
      contains(read_system_file("/proc/driver/nvidia/version"), "Open Kernel");
  for (Nic& nic : machine.nics) read_nic(nic, has_gpudirect);
  for (Drive& drive : machine.drives) read_link(drive.pci);
  for (PcieSwitch& device : machine.pcie_switches) read_link(device.pci);
  for (Gpu& gpu : machine.gpus) {
    if (has_gpudirect) gpu.gpudirect_rdma = true;
  }
  machine.gpudirect_storage = system_has("/sys/module/nvidia_fs");
  complete(machine, options);
  return machine;
}

}  // namespace farspan
