#pragma once

// What the kernel says of a network interface by ioctl and netlink. None of it needs root.

#include <functional>
#include <string_view>

#include "advice/fabric.hpp"

namespace farspan::advice {

/// Runs one ethtool command on an interface, in place. Returns 0 or an errno value.
using Ethtool = std::function<int(void* command)>;
Ethtool ethtool_of(const std::string& name);

/// As `ethtool -a` and `ethtool -S`.
Reading<GlobalPause> read_global_pause(const Ethtool& ethtool);
Reading<Counters> read_statistics(const Ethtool& ethtool);

/// As `dcb pfc show` and `dcb app show`.
Reading<DcbSettings> read_dcb(const std::string& name);
/// From the kernel's reply to DCB_CMD_IEEE_GET, which may be an error.
Reading<DcbSettings> parse_dcb_reply(std::string_view reply);

}  // namespace farspan::advice
