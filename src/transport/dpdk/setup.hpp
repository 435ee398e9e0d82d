#pragma once

#include "base/settings.hpp"
#include "farspan/device.hpp"
#include "transport/dpdk/frame.hpp"

namespace farspan::transport::dpdk {

/// The settings of a port, checked.
struct Setup {
  /// With its arguments.
  std::string port;
  Ip ip = 0;
  Ip mask = 0;
  std::optional<Ip> gateway{};
  unsigned mtu = 1500;
  std::string arguments{};
  /// The host for none.
  Device gpu{};

  /// From resolved settings that name a port. They throw invalid_argument.
  static Setup of(const ConnectOptions& options);
  static Setup of(const ServeOptions& options);

  /// The port without its arguments.
  [[nodiscard]] std::string name() const { return port.substr(0, port.find(',')); }
  /// Otherwise it is a device on the PCI bus.
  [[nodiscard]] bool is_virtual() const { return port.starts_with("net_"); }
  [[nodiscard]] bool is_memif() const { return port.starts_with("net_memif"); }
  /// Whose MAC address frames for `peer` go to. Throws unavailable if there is no way there.
  [[nodiscard]] Ip next_hop(Ip peer) const;

  /// Throws unsupported, with the fix, if the machine below `root` lacks the device or huge pages.
  void check_machine(const std::string& root = "") const;
  /// `gpu_bus_id` is empty for none.
  [[nodiscard]] std::vector<std::string> eal_arguments(unsigned cpu,
                                                       const std::string& gpu_bus_id) const;

  /// Whether a station with these settings will do for one who asks for those.
  [[nodiscard]] bool covers(const Setup& other) const {
    return port == other.port && ip == other.ip && mask == other.mask && mtu == other.mtu &&
           arguments == other.arguments && (!other.gateway || gateway == other.gateway) &&
           (other.gpu.is_host() || gpu == other.gpu);
  }
};

}  // namespace farspan::transport::dpdk
