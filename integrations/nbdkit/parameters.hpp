#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/settings.hpp"
#include "farspan/redundancy.hpp"

namespace farspan::nbdkit {

/// The KEY=VALUE words of nbdkit's command line.
struct Parameters {
  ClientSettings settings{};
  /// Without a name the region is scratch.
  std::optional<std::string> region{};
  /// A new region is made with these three, and an existing one must agree with them.
  std::optional<std::uint64_t> size{};
  std::optional<Redundancy> redundancy{};
  std::optional<std::string> label{};
  bool ignore_domains = false;
  bool readonly = false;
  bool swap = false;

  /// Throws invalid_argument for an unknown key or a bad value.
  void assign(std::string_view key, const std::string& value);

  /// Fills the settings from their variables and defaults. Throws invalid_argument if something is
  /// missing, or two parameters contradict each other.
  void complete();
};

/// Every key, for `nbdkit farspan --help`.
std::string describe_parameters();

}  // namespace farspan::nbdkit
