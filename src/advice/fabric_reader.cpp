// The RDMA ports, from sysfs.

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>

#include "advice/fabric.hpp"
#include "advice/interface_reader.hpp"
#include "base/text.hpp"
#include "topology/sysfs.hpp"
#include "topology/words.hpp"

namespace farspan::advice {
namespace {

using namespace topology;

/// As a macvlan on a VLAN on a bond, with room to spare.
constexpr unsigned kMostStackedInterfaces = 8;

std::string interface_folder(const std::string& name) { return "/sys/class/net/" + name; }

/// "ACTIVE" of "4: ACTIVE".
std::string read_state_word(const std::string& path) {
  const std::string text = read_system_file(path);
  return std::string(after(text, ": ").value_or(text));
}

void read_counter_folder(const std::string& folder, Counters& counters) {
  for (const std::string& name : list_system_folder(folder)) {
    const std::string text = read_system_file(folder + '/' + name);
    const char* end = text.data() + text.size();
    std::uint64_t value = 0;
    const auto [rest, error] = std::from_chars(text.data(), end, value);
    counters[name] = error == std::errc() && rest == end ? std::optional(value) : std::nullopt;
  }
}

Reading<std::vector<GidEntry>> read_gid_table(const std::string& port) {
  std::vector<GidEntry> gids;
  bool is_readable = false;
  for (const std::string& index : list_system_folder(port + "/gids")) {
    const std::string address = read_system_file(port + "/gids/" + index);
    is_readable = is_readable || !address.empty();
    if (address.find_first_not_of("0:") == std::string::npos) continue;
    gids.push_back({address, read_system_file(port + "/gid_attrs/types/" + index),
                    read_system_file(port + "/gid_attrs/ndevs/" + index)});
  }
  if (!is_readable) return {.why_not = "sysfs shows no GID table"};
  return {std::move(gids)};
}

void add_wire_names(const std::string& name, unsigned depth, std::vector<std::string>& names) {
  bool is_stacked = false;
  for (const std::string& entry : list_system_folder(interface_folder(name))) {
    if (!entry.starts_with("lower_") || depth == kMostStackedInterfaces) continue;
    is_stacked = true;
    add_wire_names(std::string(*after(entry, "lower_")), depth + 1, names);
  }
  if (!is_stacked) add_once(names, name);
}

/// A container has its own interfaces, which may have the names of the host's. Those lead to
/// another interface, as a NIC's does not.
bool is_ports_own(const RdmaPort& port, const std::string& name) {
  const std::string folder = interface_folder(name);
  return system_has(folder) && (port.is_soft || read_system_file(folder + "/iflink") ==
                                                    read_system_file(folder + "/ifindex"));
}

Reading<Priorities> read_ecn(const std::string& name) {
  Priorities on = Priorities().set();
  for (const char* side : {"roce_np", "roce_rp"}) {
    for (std::size_t priority = 0; priority < on.size(); ++priority) {
      const auto flag = parse_unsigned(read_system_file(
          fmt::format("{}/ecn/{}/enable/{}", interface_folder(name), side, priority)));
      if (!flag) return {.why_not = "only NVIDIA's own mlx5 driver shows it in sysfs"};
      if (*flag == 0) on.reset(priority);
    }
  }
  return {on};
}

WireInterface read_wire_interface(const RdmaPort& port, const std::string& name) {
  WireInterface wire{name,
                     {parse_unsigned(read_system_file(interface_folder(name) + "/mtu")),
                      "sysfs does not show it"}};
  if (port.is_soft) return wire;
  wire.ecn = read_ecn(name);
  if (has_other_system_root()) {
    wire.dcb.why_not = wire.pause.why_not = wire.statistics.why_not =
        "the kernel is not asked while HWLOC_FSROOT is set";
  } else {
    wire.dcb = read_dcb(name);
    wire.pause = read_global_pause(ethtool_of(name));
    wire.statistics = read_statistics(ethtool_of(name));
  }
  return wire;
}

Reading<std::vector<WireInterface>> read_wire_interfaces(const RdmaPort& port,
                                                         const std::string& device) {
  std::vector<std::string> names;
  for (const GidEntry& gid : port.gids.value.value_or(std::vector<GidEntry>{})) {
    if (!gid.interface.empty()) add_wire_names(gid.interface, 0, names);
  }
  if (const std::string parent = read_system_file(device + "/parent"); !parent.empty())
    add_wire_names(parent, 0, names);
  if (names.empty()) return {.why_not = "no GID names an interface"};
  std::vector<WireInterface> wires;
  for (const std::string& name : names) {
    if (is_ports_own(port, name)) wires.push_back(read_wire_interface(port, name));
  }
  if (wires.empty()) return {.why_not = "the NIC's interface is in another network namespace"};
  return {std::move(wires)};
}

PortKind read_port_kind(const std::string& device, const std::string& port) {
  const std::string layer = read_system_file(port + "/link_layer");
  if (layer == "InfiniBand") return PortKind::infiniband;
  const std::string type = read_state_word(device + "/node_type");
  return layer == "Ethernet" && (type.empty() || type == "CA") ? PortKind::roce : PortKind::other;
}

RdmaPort read_rdma_port(const std::string& name, const std::string& number) {
  const std::string device = "/sys/class/infiniband/" + name;
  const std::string folder = device + "/ports/" + number;
  RdmaPort port{.device = name,
                .number = number,
                .kind = read_port_kind(device, folder),
                .is_soft = system_has(device + "/parent") || name.starts_with("rxe") ||
                           name.starts_with("siw"),
                .state = read_state_word(folder + "/state"),
                .physical_state = read_state_word(folder + "/phys_state")};
  if (!port.is_active()) return port;
  read_counter_folder(folder + "/counters", port.counters);
  read_counter_folder(folder + "/hw_counters", port.counters);
  if (port.kind == PortKind::roce) {
    port.gids = read_gid_table(folder);
    port.interfaces = read_wire_interfaces(port, device);
  }
  return port;
}

}  // namespace

Fabric read_fabric() {
  Fabric fabric;
  const std::string devices = "/sys/class/infiniband";
  if (system_has(devices) && !system_has(devices + "/.")) fabric.unlisted.push_back(devices);
  for (const std::string& name : list_system_folder(devices)) {
    const std::string ports = devices + '/' + name + "/ports";
    const std::vector<std::string> numbers = list_system_folder(ports);
    if (numbers.empty()) fabric.unlisted.push_back(ports);
    for (const std::string& number : numbers) fabric.ports.push_back(read_rdma_port(name, number));
  }
  const std::string uptime = read_system_file("/proc/uptime");
  fabric.uptime_seconds = parse_real(uptime.substr(0, uptime.find(' ')));
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* text = std::getenv("FARSPAN_RDMA_TRAFFIC_CLASS"))
    fabric.traffic_class = trim(text);
  return fabric;
}

}  // namespace farspan::advice
