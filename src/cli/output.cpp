#include "cli/output.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.hpp"
#include "tools/files/output.hpp"

namespace farspan::cli {

void print(std::string_view text) {
  if (const int error = files::write_all(STDOUT_FILENO, text)) {
    fail_errno("write to standard output", error);
  }
}

void print_json(const Json& value) { print(format_json(value)); }

void note(std::string_view line) {
  (void)files::write_all(STDERR_FILENO, std::string(line) + '\n');
}

std::string format_json(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - row[i].size() + 2, ' ');
    }
    text += '\n';
  }
  return text;
}

std::string format_paths(const std::vector<Path>& paths) {
  std::map<std::pair<Transport, std::string>, std::vector<std::string>> groups;
  for (const Path& path : paths) groups[{path.transport, path.reason}].push_back(path.node);
  std::string text;
  for (const auto& [choice, nodes] : groups) {
    const auto whom = nodes.size() == 1 ? nodes.front() : fmt::format("{} nodes", nodes.size());
    text += fmt::format("{} to {}: {}\n", to_string(choice.first), whom, choice.second);
  }
  return text;
}

std::string transports_used(const std::vector<Path>& paths) {
  std::set<Transport> used;
  for (const Path& path : paths) used.insert(path.transport);
  std::string text;
  for (const Transport transport : used) {
    text += fmt::format("{}{}", text.empty() ? "" : "+", to_string(transport));
  }
  return text.empty() ? "none" : text;
}

Json paths_json(const std::vector<Path>& paths) {
  Json list = Json::array();
  for (const Path& path : paths) {
    list.push_back({{"node", path.node},
                    {"transport", to_string(path.transport)},
                    {"reason", path.reason},
                    {"bytes_read", path.bytes_read},
                    {"bytes_written", path.bytes_written},
                    {"rails", rails_json(path.rails)}});
  }
  return list;
}

Json rails_json(const std::vector<RailInfo>& rails) {
  Json list = Json::array();
  for (const RailInfo& rail : rails) {
    list.push_back({{"nic", rail.nic},
                    {"remote_nic", rail.remote_nic},
                    {"up", rail.up},
                    {"problem", rail.problem},
                    {"bytes", rail.bytes},
                    {"bytes_staged", rail.bytes_staged},
                    {"gb_per_s", rail.gb_per_s},
                    {"link_gb_per_s", rail.link_gb_per_s}});
  }
  return list;
}

Json routes_json(const std::vector<Route>& routes) {
  Json list = Json::array();
  for (const Route& route : routes) {
    Json detours = Json::array();
    for (const Detour& detour : route.detours) {
      detours.push_back({{"reason", detour.reason}, {"bytes", detour.bytes}});
    }
    list.push_back({{"device", route.device.name()},
                    {"method", to_string(route.method)},
                    {"reason", route.reason},
                    {"nics", route.nics},
                    {"expected_gb_per_s", route.expected_gb_per_s},
                    {"bytes_direct", route.bytes_direct},
                    {"bytes_staged", route.bytes_staged},
                    {"detours", std::move(detours)}});
  }
  return list;
}

}  // namespace farspan::cli
