#include "cli/client.hpp"

#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::cli {

void Client::declare(Command& command) {
  command.add_json(json);
  command.add_settings(settings);
}

Pool Client::connect() {
  settings = resolve(settings);
  if (settings.pool.value_or("").empty()) {
    fail(ErrorCode::invalid_argument,
         "no pool is given: pass --pool farspan://HOST:PORT or set FARSPAN_POOL to what "
         "`farspan serve` printed; --pool embedded makes one that lasts for this command");
  }
  return farspan::connect(*settings.pool, settings);
}

void Client::explain_transport(const Pool& pool) const {
  if (json || settings.transport != Transport::automatic) return;
  const std::string paths = format_paths(pool.paths());
  if (!paths.empty()) note(fmt::format("transport: {}", trim(paths)));
}

Option name_argument(std::string& target) {
  return {.name = "NAME",
          .help = fmt::format("The region's name: UTF-8, up to {} bytes. Put -- before a name that "
                              "starts with a dash",
                              kMaxNameBytes),
          .required = true,
          .assign = text_into(target)};
}

void add_placement(Command& command, CreateOptions& target) {
  command.add({.name = "--redundancy",
               .placeholder = "none|2x|3x|K+R",
               .help = "Whole copies, or a code of K data and R parity pieces, on different nodes",
               .fallback = "none",
               .assign = [&target](std::string_view text) { target.redundancy = text; }});
  command.add({.name = "--label",
               .placeholder = "NAME",
               .help = "Use only the nodes with this label, zone or address",
               .assign = text_into(target.label)});
  command.add({.name = "--ignore-domains",
               .help = "Accept redundancy that would not survive the loss of one host or zone",
               .assign = switch_into(target.ignore_domains)});
}

Option key_option(std::optional<EncryptionKey>& target, std::string_view help) {
  return {.name = "--key-file",
          .placeholder = "FILE",
          .help = std::string(help),
          .assign = [&target](std::string_view path) {
            target = EncryptionKey::from_file(std::string(path));
          }};
}

std::string CopyReport::format(std::string_view verb, const Pool& pool, bool json) const {
  const double gb_per_s = static_cast<double>(bytes) / 1e9 / to_seconds(elapsed);
  if (!json) {
    return fmt::format("{} {}: {} in {} ({:.2f} GB/s)\n", verb, quote(name), format_size(bytes),
                       format_duration(elapsed), gb_per_s);
  }
  const std::vector<Path> paths = pool.paths();
  return format_json({{"name", name},
                      {"size_bytes", bytes},
                      {"seconds", to_seconds(elapsed)},
                      {"gb_per_s", gb_per_s},
                      {"transport", transports_used(paths)},
                      {"paths", paths_json(paths)}});
}

Json regions_json(const std::vector<RegionInfo>& regions) {
  Json list = Json::array();
  for (const RegionInfo& region : regions) {
    list.push_back({{"name", region.name},
                    {"size_bytes", region.size},
                    {"health", to_string(region.health)},
                    {"problem", region.problem},
                    {"redundancy", region.redundancy.name()},
                    {"label", region.label},
                    {"moving_slabs", region.moving_slabs},
                    {"has_writer", region.has_writer},
                    {"nodes", region.nodes},
                    {"tenant", region.tenant},
                    {"readers", region.readers},
                    {"encrypted", region.encrypted}});
  }
  return list;
}

std::string format_regions(const std::vector<RegionInfo>& regions) {
  if (regions.empty()) return "";
  std::vector<std::vector<std::string>> rows{
      {"SIZE", "REDUNDANCY", "HEALTH", "NODES", "WRITER", "NAME"}};
  const bool has_tenants = std::any_of(regions.begin(), regions.end(), [](const RegionInfo& each) {
    return each.tenant != "default" || !each.readers.empty();
  });
  if (has_tenants) rows.back().insert(rows.back().end() - 1, {"TENANT", "READERS"});
  const bool has_encrypted = std::any_of(regions.begin(), regions.end(),
                                         [](const RegionInfo& each) { return each.encrypted; });
  if (has_encrypted) rows.back().insert(rows.back().end() - 1, "ENCRYPTED");
  std::string problems;
  for (const RegionInfo& region : regions) {
    const std::string name = region.name.empty() ? "(scratch)" : printable(region.name);
    rows.push_back({format_size(region.size), region.redundancy.name(),
                    std::string(to_string(region.health)), std::to_string(region.nodes.size()),
                    region.has_writer ? "yes" : "no", name});
    std::string readers;
    for (const std::string& reader : region.readers) readers += "," + printable(reader);
    if (has_tenants)
      rows.back().insert(rows.back().end() - 1,
                         {printable(region.tenant), readers.empty() ? "-" : readers.substr(1)});
    if (has_encrypted) rows.back().insert(rows.back().end() - 1, region.encrypted ? "yes" : "no");
    if (!region.problem.empty())
      problems += fmt::format("{}: {}\n", name, printable(region.problem));
  }
  return format_table(rows) + (problems.empty() ? "" : "\n" + problems);
}

Json tenants_json(const std::vector<TenantInfo>& tenants) {
  Json list = Json::array();
  for (const TenantInfo& tenant : tenants) {
    Json tokens = Json::array();
    for (const auto& [number, issued, expires] : tenant.tokens)
      tokens.push_back({{"number", number}, {"issued", issued}, {"expires", expires}});
    list.push_back({{"name", tenant.name},
                    {"quota_bytes", tenant.quota_bytes},
                    {"used_bytes", tenant.used_bytes},
                    {"weight", tenant.weight},
                    {"tokens", tokens}});
  }
  return list;
}

std::string format_tenants(const std::vector<TenantInfo>& tenants) {
  if (tenants.empty()) return "";
  const std::uint64_t now = std::chrono::system_clock::now().time_since_epoch() / 1s;
  std::vector<std::vector<std::string>> rows{{"TENANT", "REGIONS", "QUOTA", "WEIGHT", "TOKENS"}};
  for (const TenantInfo& tenant : tenants) {
    std::string tokens;
    for (const auto& [number, issued, expires] : tenant.tokens) {
      tokens += (tokens.empty() ? "" : ", ") + std::to_string(number);
      if (expires != 0)
        tokens +=
            fmt::format(" (for {})", format_duration(1s * (expires - std::min(expires, now))));
    }
    rows.push_back({printable(tenant.name), format_size(tenant.used_bytes),
                    tenant.quota_bytes == 0 ? "-" : format_size(tenant.quota_bytes),
                    std::to_string(tenant.weight), tokens.empty() ? "none" : tokens});
  }
  return format_table(rows);
}

}  // namespace farspan::cli
