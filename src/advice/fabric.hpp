#pragma once

// This machine's RDMA ports as plain data, which fabric_checks.cpp and counter_checks.cpp judge.

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace farspan::advice {

/// A value, or a clause on why there is none.
template <class Value>
struct Reading {
  std::optional<Value> value{};
  std::string why_not{};
};

/// Totals since boot, by name. One that is there but cannot be read has no value.
using Counters = std::map<std::string, std::optional<std::uint64_t>>;

/// A bit for each of Ethernet's priorities.
using Priorities = std::bitset<8>;

struct DcbSettings {
  Priorities pfc{};
  /// Empty if the NIC has no such table.
  std::map<unsigned, unsigned> priority_by_dscp{};
};

struct GlobalPause {
  bool receives = false;
  bool sends = false;
};

/// An Ethernet interface at the wire, below any VLAN or bond. Of a soft device's, only the MTU is
/// read.
struct WireInterface {
  std::string name{};
  Reading<unsigned> mtu{};
  Reading<DcbSettings> dcb{};
  Reading<GlobalPause> pause{};
  /// Where the NIC both reports congestion and reacts to it.
  Reading<Priorities> ecn{};
  Reading<Counters> statistics{};
};

struct GidEntry {
  /// As "fe80:0000:…".
  std::string address{};
  /// As "RoCE v2". Empty if it cannot be read.
  std::string type{};
  std::string interface {};
};

enum class PortKind {
  infiniband,
  roce,
  other,  ///< iWARP or EFA, or the kernel does not say.
};

struct RdmaPort {
  std::string device{};
  std::string number{};
  PortKind kind = PortKind::other;
  /// Made by the kernel on an ordinary interface, as Soft-RoCE is.
  bool is_soft = false;
  /// As "ACTIVE" and "LinkUp". Empty if they cannot be read.
  std::string state{};
  std::string physical_state{};

  // Only of an active port.
  Counters counters{};
  /// RoCE's: the entries in use, and several interfaces for a bond.
  Reading<std::vector<GidEntry>> gids{};
  Reading<std::vector<WireInterface>> interfaces{};

  [[nodiscard]] bool is_active() const { return state.starts_with("ACTIVE"); }
};

struct Fabric {
  std::vector<RdmaPort> ports{};
  /// The folders of devices or ports that are there and cannot be listed.
  std::vector<std::string> unlisted{};
  std::optional<double> uptime_seconds{};
  /// $FARSPAN_RDMA_TRAFFIC_CLASS.
  std::string traffic_class{};
};

/// Needs neither root nor libibverbs. With $HWLOC_FSROOT set it reads only files below that.
Fabric read_fabric();

}  // namespace farspan::advice
