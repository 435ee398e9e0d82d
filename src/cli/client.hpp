#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/command.hpp"
#include "cli/output.hpp"
#include "farspan/pool.hpp"

namespace farspan::cli {

/// What every command that uses a pool takes.
struct Client {
  ClientSettings settings;
  bool json = false;

  /// Adds --json and the settings. Call it after adding the command's own options.
  void declare(Command& command);

  /// Resolves the settings and connects. If no pool is given, the error says how to give one.
  [[nodiscard]] Pool connect();

  /// Unless the user chose the transport, says on standard error which was taken and why.
  void explain_transport(const Pool& pool) const;
};

/// The required argument NAME.
Option name_argument(std::string& target);

/// Adds --redundancy, --label and --ignore-domains.
void add_placement(Command& command, CreateOptions& target);

/// --key-file.
Option key_option(std::optional<EncryptionKey>& target, std::string_view help);

/// What put and get report.
struct CopyReport {
  std::string_view name;
  std::uint64_t bytes = 0;
  Duration elapsed{};

  /// One line that starts with `verb`, or JSON. It ends in a newline.
  [[nodiscard]] std::string format(std::string_view verb, const Pool& pool, bool json) const;
};

Json regions_json(const std::vector<RegionInfo>& regions);
/// A table, and then a line for each region that is not healthy.
std::string format_regions(const std::vector<RegionInfo>& regions);

Json tenants_json(const std::vector<TenantInfo>& tenants);
std::string format_tenants(const std::vector<TenantInfo>& tenants);

}  // namespace farspan::cli
