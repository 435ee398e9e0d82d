// A frame of `farspan top` as text and as JSON.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/top_frame.hpp"

namespace farspan::cli {
namespace {

using TopRow = std::vector<std::string>;

std::string top_state(const NodeActivity& node) {
  if (!node.problem.empty()) return node.info.up ? "silent" : "down";
  if (!node.reaches_catalog) return "cut-off";
  if (node.info.draining) return "draining";
  return node.info.under_pressure ? "shedding" : "up";
}

std::string rate_cell(double bytes) { return format_size(static_cast<std::uint64_t>(bytes)); }

std::string latency_cell(std::optional<std::uint64_t> limit) {
  if (!limit) return "-";
  if (*limit > 2'000'000) return ">1s";
  return *limit < 1000 ? fmt::format("<{}us", *limit)
                       : fmt::format("<{}ms", divide_up(*limit, 1000));
}

/// `first`, the cells of the rates, then `last`.
TopRow with_rates(TopRow first, const std::optional<Rates>& rates, const TopRow& last) {
  if (rates) {
    first.insert(first.end(),
                 {rate_cell(rates->bytes_out), rate_cell(rates->bytes_in),
                  fmt::format("{:.0f}", rates->requests), latency_cell(rates->latency_us(0.5)),
                  latency_cell(rates->latency_us(0.99))});
  } else {
    first.insert(first.end(), 5, "-");
  }
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

std::string top_nodes(const TopFrame& frame) {
  std::vector<TopRow> rows{
      {"NODE", "STATE", "USED", "OUT/S", "IN/S", "REQ/S", "P50", "P99", "REPAIR/S"}};
  std::string problems;
  for (const auto& [node, rates, repair_rate] : frame.nodes) {
    const NodeInfo& info = node.info;
    const std::string used =
        node.problem.empty() ? fmt::format("{}%", 100 * info.used_bytes /
                                                      std::max<std::uint64_t>(info.memory_bytes, 1))
                             : "-";
    rows.push_back(with_rates({printable(info.address), top_state(node), used}, rates,
                              {rates ? rate_cell(repair_rate) : "-"}));
    if (!node.problem.empty())
      problems += fmt::format("{}: {}\n", printable(info.address), printable(node.problem));
  }
  return format_table(rows) + problems;
}

std::string top_tenants(const TopFrame& frame) {
  std::vector<TopRow> rows{
      {"TENANT", "REGIONS", "STORES", "QUOTA", "OUT/S", "IN/S", "REQ/S", "P50", "P99"}};
  for (const auto& [name, tenant] : frame.tenants) {
    const auto& info = tenant.info;
    rows.push_back(
        with_rates({printable(name), info ? format_size(info->used_bytes) : "-",
                    format_size(tenant.store_bytes),
                    info && info->quota_bytes != 0 ? format_size(info->quota_bytes) : "-"},
                   tenant.rates, {}));
  }
  return format_table(rows);
}

std::string top_regions(const TopFrame& frame) {
  if (!frame.regions) return "unknown, since the catalog does not answer";
  const auto count = [&regions = *frame.regions](Health health) {
    return std::count_if(regions.begin(), regions.end(),
                         [&](const RegionInfo& region) { return region.health == health; });
  };
  return fmt::format("{} healthy, {} degraded, {} lost", count(Health::healthy),
                     count(Health::degraded), count(Health::lost));
}

void put_rates(Json& object, const std::optional<Rates>& rates) {
  const auto latency = [&](double part) {
    const auto limit = rates ? rates->latency_us(part) : std::nullopt;
    return limit ? Json(*limit) : Json();
  };
  object["out_bytes_per_s"] = rates ? Json(rates->bytes_out) : Json();
  object["in_bytes_per_s"] = rates ? Json(rates->bytes_in) : Json();
  object["requests_per_s"] = rates ? Json(rates->requests) : Json();
  object["p50_us"] = latency(0.5);
  object["p99_us"] = latency(0.99);
}

Json top_node_json(const TopFrame::Node& row) {
  const NodeActivity& node = row.now;
  Json object{
      {"address", node.info.address}, {"state", top_state(node)}, {"problem", node.problem}};
  if (!node.problem.empty()) return object;
  object.update({{"memory_bytes", node.info.memory_bytes},
                 {"used_bytes", node.info.used_bytes},
                 {"store_bytes", node.info.store_bytes},
                 {"connections", node.connections},
                 {"repair_slabs_waiting", node.repair_slabs_waiting},
                 {"repair_bytes_per_s", row.rates ? Json(row.repair_rate) : Json()}});
  put_rates(object, row.rates);
  return object;
}

}  // namespace

std::string format_top(const TopFrame& frame) {
  if (!frame.problem.empty()) return printable(frame.problem) + "\n";
  std::size_t answering = 0;
  std::uint64_t memory = 0;
  std::uint64_t used = 0;
  std::uint64_t waiting = 0;
  double repair_rate = 0;
  for (const TopFrame::Node& node : frame.nodes) {
    answering += node.now.problem.empty() ? 1 : 0;
    memory += node.now.info.memory_bytes;
    used += node.now.info.used_bytes;
    waiting += node.now.repair_slabs_waiting;
    repair_rate += node.repair_rate;
  }
  return fmt::format(
      "Nodes: {} of {} answer, with {} of {} used\nRegions: {}\nRepair: {} a second, {} slabs "
      "waiting\n\n{}\n{}\nReads through shared memory or by RDMA are not seen by nodes.\n",
      answering, frame.nodes.size(), format_size(used), format_size(memory), top_regions(frame),
      rate_cell(repair_rate), waiting, top_nodes(frame), top_tenants(frame));
}

std::string format_top_json(const TopFrame& frame) {
  Json nodes = Json::array();
  for (const TopFrame::Node& node : frame.nodes) nodes.push_back(top_node_json(node));
  Json tenants = Json::array();
  for (const auto& [name, tenant] : frame.tenants) {
    Json object{{"name", name},
                {"used_bytes", tenant.info ? Json(tenant.info->used_bytes) : Json()},
                {"quota_bytes", tenant.info ? Json(tenant.info->quota_bytes) : Json()},
                {"store_bytes", tenant.store_bytes},
                {"connections", tenant.connections}};
    put_rates(object, tenant.rates);
    tenants.push_back(std::move(object));
  }
  const Json whole{{"problem", frame.problem},
                   {"nodes", nodes},
                   {"tenants", tenants},
                   {"regions", frame.regions ? regions_json(*frame.regions) : Json()}};
  return whole.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace farspan::cli
