#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// This machine's network interfaces, by their numeric IP addresses.
namespace farspan::topology {

std::optional<std::string> interface_of_address(const std::string& address);

/// Bytes a second, or 0 if the kernel does not say. A veth's figure is made up, and is left out.
std::uint64_t speed_of_address(const std::string& address);

}  // namespace farspan::topology
