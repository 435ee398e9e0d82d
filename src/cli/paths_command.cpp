#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "tools/bench_io/paths.hpp"

namespace farspan::cli {
namespace {

using bench_io::PathResult;

bool was_reached(const PathResult& result) { return !result.path.node.empty(); }

/// "rdma", or for a GPU "rdma, dma-buf".
std::string name_path(const PathResult& result) {
  if (!result.error.empty()) return "failed";
  std::string name(to_string(result.path.transport));
  if (!result.route) return name;
  const bool is_by_dma = result.path.transport == Transport::shm && result.route->bytes_direct != 0;
  return fmt::format("{}, {}", name, is_by_dma ? "pinned slab" : to_string(result.route->method));
}

std::vector<std::string> explain_path(const PathResult& result) {
  std::vector<std::string> lines;
  if (!result.error.empty()) lines.push_back("failed: " + result.error);
  if (!was_reached(result)) return lines;
  lines.push_back(fmt::format("{}: {}", to_string(result.path.transport), result.path.reason));
  for (const RailInfo& rail : result.path.rails) {
    lines.push_back(
        fmt::format("rail {} to {}: {}", rail.nic, rail.remote_nic,
                    rail.up ? "moved " + format_size(rail.bytes) : "down: " + rail.problem));
  }
  if (!result.route || !result.error.empty()) return lines;
  if (result.path.transport == Transport::rdma) {
    lines.push_back(fmt::format("{}: {}", to_string(result.route->method), result.route->reason));
  }
  for (const Detour& detour : result.route->detours) {
    lines.push_back(fmt::format("{} staged: {}", format_size(detour.bytes), detour.reason));
  }
  return lines;
}

std::string format_results(const std::vector<PathResult>& results) {
  const auto rate = [](double value) { return value == 0 ? "-" : fmt::format("{:.3g}", value); };
  const auto time = [](Duration value) { return value == 0s ? "-" : format_duration(value); };
  std::vector<std::vector<std::string>> rows{
      {"DEVICE", "NODE", "GB/S", "EXPECTED", "LATENCY", "EXPECTED", "PATH"}};
  std::string reasons;
  for (const PathResult& result : results) {
    rows.push_back({result.device.name(), printable(result.node), rate(result.gb_per_s),
                    rate(result.expected_gb_per_s), time(result.latency),
                    time(result.expected_latency), name_path(result)});
    reasons += fmt::format("\n{} and {}:\n", result.device.name(), printable(result.node));
    for (const std::string& line : explain_path(result)) reasons += "  " + printable(line) + "\n";
  }
  return format_table(rows) + reasons;
}

Json results_json(const std::vector<PathResult>& results) {
  const auto known = [](double value) { return value == 0 ? Json() : Json(value); };
  Json list = Json::array();
  for (const PathResult& result : results) {
    list.push_back({{"device", result.device.name()},
                    {"node", result.node},
                    {"error", result.error},
                    {"transport", was_reached(result) ? to_string(result.path.transport) : "none"},
                    {"reason", result.path.reason},
                    {"rails", rails_json(result.path.rails)},
                    {"route", result.route ? routes_json({*result.route})[0] : Json()},
                    {"gb_per_s", known(result.gb_per_s)},
                    {"expected_gb_per_s", known(result.expected_gb_per_s)},
                    {"p50_us", known(to_seconds(result.latency) * 1e6)},
                    {"expected_us", known(to_seconds(result.expected_latency) * 1e6)}});
  }
  return {{"paths", std::move(list)}};
}

struct BenchPaths : Client {
  std::vector<Device> devices;
  std::vector<std::string> addresses;
  Duration duration = 1s;
  std::optional<std::uint64_t> working_set;

  int run() {
    if (duration <= 0s) fail(ErrorCode::invalid_argument, "--seconds must be more than 0");
    bench_io::check({.working_set = working_set});
    const Pool pool = connect();
    const std::vector<NodeInfo> all = pool.status().nodes;
    const std::vector<NodeInfo> nodes = addresses.empty() ? all : named_in(pool);
    for (const Device device : devices) device::backend(device);
    const bool must_be_direct = settings.gpudirect == "on";
    if (must_be_direct && devices.empty()) device::backend("cuda:0");  // It says why there is none.
    if (devices.empty()) devices = bench_io::all_devices();
    std::vector<PathResult> results;
    for (const NodeInfo& node : nodes) {
      const std::uint64_t free = node.memory_bytes - std::min(node.memory_bytes, node.used_bytes);
      const std::uint64_t size =
          working_set.value_or(std::clamp(free / 2 / 1_MiB * 1_MiB, 1_MiB, 256_MiB));
      for (const Device device : devices) {
        const Progress progress(
            fmt::format("measuring {} and {}:", device.name(), printable(node.address)));
        results.push_back(node.up ? bench_io::measure_path(connect(),
                                                           all.size() == 1 ? "" : node.address,
                                                           device, duration, size)
                                  : PathResult{.device = device, .error = "the node is down"});
        results.back().node = node.address;
      }
    }
    json ? print_json(results_json(results)) : print(format_results(results));
    const auto has_problem = [&](const PathResult& result) {
      if (must_be_direct && result.route && result.route->bytes_staged != 0) return true;
      const auto& rails = result.path.rails;
      return !result.error.empty() ||
             !std::all_of(rails.begin(), rails.end(), std::mem_fn(&RailInfo::up));
    };
    return std::any_of(results.begin(), results.end(), has_problem) ? kFailed : kFine;
  }

  [[nodiscard]] std::vector<NodeInfo> named_in(const Pool& pool) const {
    std::vector<NodeInfo> chosen;
    chosen.reserve(addresses.size());
    for (const std::string& address : addresses) chosen.push_back(pool.node(address));
    return chosen;
  }
};

}  // namespace

void add_paths_command(Command& parent) {
  auto bench = std::make_shared<BenchPaths>();
  Command& command =
      parent.add_command("paths", "Show and measure the path from each node to each device");
  command.details =
      "It reads a scratch region on one node at a time: 16 reads of 1MiB at once for the "
      "bandwidth, "
      "and single ones of 4KiB for the latency. The exit status is 1 if a path fails or a rail is "
      "down.";
  command.examples = {"farspan bench paths --pool embedded",
                      "farspan bench paths --device cuda:0 --transport rdma --gpudirect on"};
  command.add(
      {.name = "--device",
       .placeholder = "host|cuda:N",
       .help = "Only this device; by default the host and every GPU",
       .repeats = true,
       .assign = [&own = *bench](std::string_view text) { own.devices.emplace_back(text); }});
  command.add({.name = "--node",
               .placeholder = "HOST:PORT",
               .help = "Only this node; by default all",
               .repeats = true,
               .assign = [&own = *bench](std::string_view text) {
                 own.addresses.emplace_back(trim(text));
               }});
  command.add({.name = "--seconds",
               .placeholder = "S",
               .help = "How long each measurement takes",
               .fallback = "1",
               .assign = duration_into(bench->duration)});
  command.add(
      {.name = "--working-set",
       .placeholder = "SIZE",
       .help = "The size of each region; by default 256MiB, or half the node's free memory if less",
       .assign = [&own = *bench](std::string_view text) { own.working_set = parse_size(text); }});
  bench->declare(command);
  command.run = [bench] { return bench->run(); };
}

}  // namespace farspan::cli
