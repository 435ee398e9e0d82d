// The state and settings of RDMA ports.

#include <fmt/core.h>

#include "advice/fabric_report.hpp"
#include "base/text.hpp"
#include "topology/words.hpp"

namespace farspan::advice {
namespace {

using namespace topology;

constexpr unsigned kBestPathMtu = 4096;
/// What hardware drivers and Soft-RoCE keep of an interface's MTU for headers.
constexpr unsigned kRoceHeaders = 96;
constexpr unsigned kSoftRoceHeaders = 80;

std::string link_command(const RdmaPort& port) {
  return printable(fmt::format("rdma link show {}/{}", port.device, port.number));
}

std::string devinfo_command(const RdmaPort& port) {
  return printable(fmt::format("ibv_devinfo -v -d {} -i {}", port.device, port.number));
}

std::string describe_port_state(const RdmaPort& port) {
  return fmt::format("{} is {}{}.", name_port(port), printable(port.state),
                     port.physical_state.empty()
                         ? ""
                         : ", with the physical state " + printable(port.physical_state));
}

void check_port_states(FabricReport& report, const std::vector<RdmaPort>& ports) {
  const bool may_have_active = std::any_of(ports.begin(), ports.end(), [](const RdmaPort& port) {
    return port.is_active() || port.state.empty();
  });
  for (const RdmaPort& port : ports) {
    if (port.state.empty())
      report.add_unread(name_port(port), "The state", "sysfs does not show it", link_command(port));
    if (port.is_active() || port.state.empty()) continue;
    const bool has_link =
        port.physical_state == "LinkUp" || port.state == "INIT" || port.state == "ARMED";
    const std::string fix =
        has_link && port.kind == PortKind::infiniband
            ? "See with `sminfo` whether a subnet manager runs. If none does, enable the switch's, "
              "or run `systemctl start opensm` on one machine."
            : fmt::format(
                  "If it should carry traffic, check its cable and the switch's port. `{}` names "
                  "any interface, which `ip link set NAME up` starts.",
                  link_command(port));
    if (!may_have_active) {
      report.add({"rdma-no-active-port", Severity::warning,
                  "No RDMA port is active, so traffic between machines can only go over TCP.",
                  describe_port_state(port), fix});
    }
    if (has_link) {
      report.add({"rdma-port-inactive", Severity::warning,
                  port.kind == PortKind::infiniband
                      ? "An InfiniBand port has a link, but no subnet manager has activated it."
                      : "An RDMA port has a link, but is not active.",
                  describe_port_state(port), fix});
    } else if (may_have_active) {
      report.add({"rdma-port-down", Severity::info,
                  "An RDMA port is down, which is harmless if it is a spare.",
                  describe_port_state(port), fix});
    }
  }
}

/// Outside fe80::/10, which every port has an address in.
bool is_routable_gid(const GidEntry& gid) {
  return parse_unsigned(gid.address.substr(0, 4), 16).value_or(0) >> 6 != 0xFE80 >> 6;
}

void check_gids(FabricReport& report, const RdmaPort& port) {
  if (!port.gids.value) {
    return report.add_unread(name_port(port), "The GIDs", port.gids.why_not, devinfo_command(port));
  }
  std::size_t routable = 0;
  bool lacks_type = false;
  std::string interface = "NAME";
  for (const GidEntry& gid : *port.gids.value) {
    if (!gid.interface.empty()) interface = printable(gid.interface);
    if (!is_routable_gid(gid)) continue;
    if (gid.type == "RoCE v2") return;
    ++routable;
    lacks_type = lacks_type || gid.type.empty();
  }
  if (lacks_type) {
    return report.add_unread(name_port(port), "The GIDs' types", "sysfs does not show them",
                             devinfo_command(port));
  }
  const std::string count = count_of(port.gids.value->size(), "GID");
  if (routable == 0) {
    report.add({"rdma-no-gid", Severity::warning,
                "A RoCE port has no routable address, so peers cannot reach it by RoCE v2.",
                fmt::format("{} has {}, and none beyond link-local ones.", name_port(port), count),
                fmt::format("Give it one: `ip address add ADDRESS/PREFIX dev {}`.", interface)});
  } else {
    report.add({"rdma-no-gid", Severity::warning,
                "A RoCE port offers its addresses only by RoCE v1, which cannot be routed.",
                fmt::format("{} has {}, and the {} with a routable address are not RoCE v2.",
                            name_port(port), count, routable),
                fmt::format("Turn RoCE v2 on in its driver or firmware; `{}` lists the GIDs.",
                            devinfo_command(port))});
  }
}

/// 0 if not even the smallest fits.
unsigned roce_path_mtu(const RdmaPort& port, unsigned interface_mtu) {
  const unsigned headers = port.is_soft ? kSoftRoceHeaders : kRoceHeaders;
  for (unsigned mtu = kBestPathMtu; mtu >= 256; mtu /= 2) {
    if (mtu + headers <= interface_mtu) return mtu;
  }
  return 0;
}

/// The names of ports, by their path MTU.
using PortsByMtu = std::map<unsigned, std::vector<std::string>>;

void check_mtu(FabricReport& report, const RdmaPort& port, const WireInterface& wire,
               PortsByMtu& seen) {
  const std::string place = name_port(port, wire);
  if (!wire.mtu.value)
    return report.add_unread(place, "The MTU", wire.mtu.why_not, devinfo_command(port));
  const unsigned path_mtu = roce_path_mtu(port, *wire.mtu.value);
  seen[path_mtu].push_back(place);
  if (path_mtu == kBestPathMtu) return;
  report.add({"rdma-mtu", Severity::warning,
              "RoCE's path MTU is below 4096, which is slower. Farspan then also copies writes "
              "once on the node, instead of landing them in place.",
              fmt::format("{} has an MTU of {}, which gives a path MTU of {}.", place,
                          *wire.mtu.value, path_mtu),
              fmt::format("Allow an MTU of at least 4200 on the switches, then run `ip link set {} "
                          "mtu 4200` (on the bond, if it is in one), here and on the peers.",
                          printable(wire.name))});
}

void check_mtus_agree(FabricReport& report, const PortsByMtu& seen) {
  if (seen.size() < 2) return;
  std::vector<std::string> groups;
  for (const auto& [mtu, places] : seen)
    groups.push_back(fmt::format("{} on {}", mtu, join(places)));
  report.add({"rdma-mtu-mismatch", Severity::warning,
              "The rails have different path MTUs, and a connection gets the lower of its ends'.",
              fmt::format("It is {}.", join(groups, "; ")),
              "Give every RoCE interface the same MTU: `ip link set NAME mtu 4200`."});
}

std::string name_priorities(Priorities priorities) {
  std::vector<unsigned> numbers;
  for (unsigned priority = 0; priority < priorities.size(); ++priority) {
    if (priorities[priority]) numbers.push_back(priority);
  }
  return numbers.empty() ? "no priority" : "priority " + format_ranges(numbers);
}

/// A pause in one direction leaves the other lossy.
bool pauses_both_ways(const WireInterface& wire) {
  return wire.pause.value && wire.pause.value->receives && wire.pause.value->sends;
}

void check_flow_control(FabricReport& report, const RdmaPort& port, const WireInterface& wire) {
  const std::string place = name_port(port, wire);
  const auto& dcb = wire.dcb.value;
  const auto& pause = wire.pause.value;
  const auto& ecn = wire.ecn.value;
  if (!dcb) report.add_unread(place, "PFC", wire.dcb.why_not, "dcb pfc show dev " + wire.name);
  if (!pause)
    report.add_unread(place, "Global pause", wire.pause.why_not, "ethtool -a " + wire.name);
  if (!ecn) {
    report.add_unread(
        place, "ECN", wire.ecn.why_not,
        fmt::format("rdma statistic show link {}/{} | grep -i cnp", port.device, port.number));
  }
  if (!dcb || dcb->pfc.any() || !pause || pauses_both_ways(wire) || (ecn && ecn->any())) return;
  report.add(
      {"rdma-flow-control", ecn ? Severity::warning : Severity::info,
       ecn ? "A RoCE port has no flow control, so congestion drops packets, which are sent again."
           : "A RoCE port never pauses, so only ECN can keep congestion from dropping packets.",
       fmt::format("{} has PFC on no priority, global pause rx {} and tx {}, and ECN {}.", place,
                   pause->receives ? "on" : "off", pause->sends ? "on" : "off",
                   ecn ? "on no priority" : "in an unknown state"),
       fmt::format("Set it up as the switches are. For PFC on priority 3, run `dcb pfc set dev {0} "
                   "prio-pfc 3:on` and set FARSPAN_RDMA_TRAFFIC_CLASS=106. For global pause, run "
                   "`ethtool -A {0} rx on tx on`.",
                   printable(wire.name))});
}

unsigned priority_of_dscp(const DcbSettings& dcb, unsigned dscp) {
  const auto entry = dcb.priority_by_dscp.find(dscp);
  return entry != dcb.priority_by_dscp.end() ? entry->second : dscp / 8;
}

/// A class that PFC covers, with the bits for ECN. The usual DSCP, 26, is tried first.
std::optional<unsigned> lossless_class(const DcbSettings& dcb) {
  for (unsigned step = 0; step < 64; ++step) {
    const unsigned dscp = (26 + step) % 64;
    if (dcb.pfc[priority_of_dscp(dcb, dscp)]) return dscp * 4 + 2;
  }
  return std::nullopt;
}

void check_traffic_class(FabricReport& report, const RdmaPort& port, const WireInterface& wire,
                         std::optional<unsigned> traffic_class) {
  if (!wire.dcb.value || pauses_both_ways(wire)) return;
  const DcbSettings& dcb = *wire.dcb.value;
  if (!traffic_class && dcb.pfc.none()) return;
  const std::string place = name_port(port, wire);
  const unsigned dscp = traffic_class.value_or(0) / 4;
  const unsigned priority = priority_of_dscp(dcb, dscp);
  const bool is_in_table = dcb.priority_by_dscp.contains(dscp);
  if (traffic_class && !is_in_table) {
    report.add_unread(place, fmt::format("The priority of DSCP {}", dscp),
                      fmt::format("no table has it, so it is taken to be {}, but a NIC that trusts "
                                  "VLAN priorities ignores the DSCP",
                                  priority),
                      "mlnx_qos -i " + wire.name);
  }
  if (dcb.pfc[priority]) return;
  // A fabric may do without PFC on purpose, and a job may set the variable for itself.
  const bool may_have_ecn = !wire.ecn.value || (*wire.ecn.value)[priority];
  const bool is_fault = traffic_class && (dcb.pfc.any() || !may_have_ecn);
  const std::optional<unsigned> better = lossless_class(dcb);
  report.add(
      {"rdma-traffic-class", is_fault ? Severity::warning : Severity::info,
       traffic_class
           ? "PFC does not cover the priority of Farspan's traffic class."
           : "FARSPAN_RDMA_TRAFFIC_CLASS is not set here, and PFC does not cover class 0.",
       fmt::format("On {}, class {} is DSCP {}, which is priority {} by {}; PFC is on for {}.",
                   place, traffic_class.value_or(0), dscp, priority,
                   is_in_table ? "the NIC's table" : "default", name_priorities(dcb.pfc)),
       better ? fmt::format("Set FARSPAN_RDMA_TRAFFIC_CLASS={} for clients and nodes, or another "
                            "class that the switches keep lossless.",
                            *better)
              : fmt::format("If the switches use PFC, run `dcb pfc set dev {} prio-pfc {}:on`.",
                            printable(wire.name), priority)});
}

std::optional<unsigned> checked_traffic_class(FabricReport& report, const std::string& text) {
  const std::optional<unsigned> value = parse_unsigned(text);
  if (text.empty() || (value && *value <= 255)) return value;
  report.add(
      {"rdma-traffic-class", Severity::warning, "The traffic class is not a number from 0 to 255.",
       fmt::format("FARSPAN_RDMA_TRAFFIC_CLASS is {}.", quote(text)),
       "Set it to 4 times the DSCP, plus 2 for ECN: FARSPAN_RDMA_TRAFFIC_CLASS=106 for 26."});
  return std::nullopt;
}

}  // namespace

void check_fabric(Findings& findings, const Fabric& fabric) {
  FabricReport report;
  for (const std::string& folder : fabric.unlisted)
    report.add_unread(printable(folder), "The content", "it cannot be listed", "rdma link show");
  check_port_states(report, fabric.ports);
  const std::optional<unsigned> traffic_class = checked_traffic_class(report, fabric.traffic_class);
  PortsByMtu mtus;
  for (const RdmaPort& port : fabric.ports) {
    if (!port.is_active()) continue;
    check_counters(report, port, fabric.uptime_seconds);
    if (port.kind == PortKind::infiniband) {
      report.add_unread(name_port(port), "The MTU", "sysfs does not show InfiniBand's",
                        devinfo_command(port));
    } else if (port.kind == PortKind::other) {
      report.add_unread(name_port(port), "The MTU, flow control and pause counters",
                        "sysfs shows neither InfiniBand nor RoCE", devinfo_command(port));
    } else {
      check_gids(report, port);
      if (!port.interfaces.value) {
        report.add_unread(name_port(port),
                          port.is_soft ? "The MTU" : "The MTU, flow control and pause counters",
                          port.interfaces.why_not, link_command(port));
        continue;
      }
      for (const WireInterface& wire : *port.interfaces.value) {
        check_mtu(report, port, wire, mtus);
        if (port.is_soft) continue;
        check_flow_control(report, port, wire);
        check_traffic_class(report, port, wire, traffic_class);
      }
    }
  }
  check_mtus_agree(report, mtus);
  report.append_to(findings);
}

}  // namespace farspan::advice
