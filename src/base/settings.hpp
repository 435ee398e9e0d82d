#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "farspan/group.hpp"
#include "farspan/options.hpp"

namespace farspan {

inline constexpr unsigned kLeastDpdkMtu = 576;

/// Everything that can be set for a client.
struct ClientSettings : ConnectOptions {
  std::optional<std::string> pool{};
  std::optional<log::Level> log_level{};
};

/// Everything that can be set for a node.
struct NodeSettings : ServeOptions {
  std::optional<log::Level> log_level{};
  /// Where /proc and the cgroup files are, for `memory_limits`.
  std::string system_root{};
};

/// Everything that can be set for a rank of a group.
struct GroupSettings : GroupOptions {
  std::optional<log::Level> log_level{};
};

/// One row of the settings table, which drives flags, variables, help and docs/settings.md.
template <class Settings>
struct Setting {
  /// The flag without its dashes, such as "queue-timeout".
  std::string_view name;
  /// What the value looks like in help, such as "SIZE". Empty for a switch.
  std::string_view placeholder;
  /// The default, as a user would type it. Empty if there is none or `help` describes it.
  std::string_view fallback;
  std::string_view help;
  bool (*is_set)(const Settings&);
  /// Parses `text` into the field. Throws invalid_argument.
  void (*assign)(Settings&, std::string_view text);
};

std::span<const Setting<ClientSettings>> client_settings();
std::span<const Setting<NodeSettings>> node_settings();
std::span<const Setting<GroupSettings>> group_settings();

/// "FARSPAN_QUEUE_TIMEOUT" for "queue-timeout".
std::string variable_name(std::string_view setting);

/// Fills each empty field from its variable or its default, checks the values, and applies the
/// log level if one is given. A field with neither stays empty.
ClientSettings resolve(ClientSettings settings);
NodeSettings resolve(NodeSettings settings);
GroupSettings resolve(GroupSettings settings);

}  // namespace farspan
