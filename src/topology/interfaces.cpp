#include "topology/interfaces.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/text.hpp"
#include "topology/sysfs.hpp"
#include "topology/words.hpp"

namespace farspan::topology {
namespace {

/// Whether there is a NIC under it, as there may be under a bond or a VLAN.
bool has_hardware(const std::string& name, unsigned depth) {
  const std::vector<std::string> entries = list_system_folder("/sys/class/net/" + name);
  return std::any_of(entries.begin(), entries.end(), [&](const std::string& entry) {
    return entry == "device" ||
           (depth < 4 && entry.starts_with("lower_") && has_hardware(entry.substr(6), depth + 1));
  });
}

}  // namespace

std::optional<std::string> interface_of_address(const std::string& address) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const socklen_t size =
        entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(entry->ifa_addr, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        address == host.data()) {
      const std::string label = entry->ifa_name;
      return label.substr(0, label.find(':'));
    }
  }
  return std::nullopt;
}

std::uint64_t speed_of_address(const std::string& address) {
  const auto name = interface_of_address(address);
  if (!name || !has_hardware(*name, 0)) return 0;
  const auto mbit_per_s = parse_unsigned(read_system_file("/sys/class/net/" + *name + "/speed"));
  return std::uint64_t{mbit_per_s.value_or(0)} * 125'000;
}

}  // namespace farspan::topology
