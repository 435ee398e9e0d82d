#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/retry.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"

namespace farspan::cli {
namespace {

struct Summary {
  /// Of the nodes that are up.
  std::uint64_t memory_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::size_t nodes_down = 0;
  std::size_t regions_unhealthy = 0;

  [[nodiscard]] bool healthy() const { return nodes_down == 0 && regions_unhealthy == 0; }
};

Summary summarise(const PoolStatus& status) {
  Summary summary;
  for (const NodeInfo& node : status.nodes) {
    if (node.up) {
      summary.memory_bytes += node.memory_bytes;
      summary.used_bytes += node.used_bytes;
    } else {
      ++summary.nodes_down;
    }
  }
  summary.regions_unhealthy =
      std::count_if(status.regions.begin(), status.regions.end(),
                    [](const RegionInfo& region) { return region.health != Health::healthy; });
  return summary;
}

std::string as_json(const PoolStatus& status, const Summary& summary) {
  Json nodes = Json::array();
  for (const NodeInfo& node : status.nodes) {
    nodes.push_back({{"address", node.address},
                     {"up", node.up},
                     {"draining", node.draining},
                     {"under_pressure", node.under_pressure},
                     {"hosts_catalog", node.hosts_catalog},
                     {"host", node.host},
                     {"zone", node.zone},
                     {"labels", node.labels},
                     {"memory_bytes", node.memory_bytes},
                     {"used_bytes", node.used_bytes},
                     {"spill_bytes", node.spill_bytes},
                     {"spilled_bytes", node.spilled_bytes},
                     {"store_bytes", node.store_bytes},
                     {"store_keys", node.store_keys},
                     {"slabs", node.slabs},
                     {"corrupt_reads", node.corrupt_reads}});
  }
  Json stores = Json::array();
  for (const StoreInfo& store : status.stores) {
    stores.push_back({{"name", store.name},
                      {"fingerprint", store.fingerprint},
                      {"copies", store.copies},
                      {"label", store.label},
                      {"tenant", store.tenant},
                      {"encrypted", store.encrypted}});
  }
  return format_json({{"healthy", summary.healthy()},
                      {"memory_bytes", summary.memory_bytes},
                      {"used_bytes", summary.used_bytes},
                      {"nodes", nodes},
                      {"regions", regions_json(status.regions)},
                      {"stores", stores},
                      {"tenants", tenants_json(status.tenants)}});
}

std::string state_of(const NodeInfo& node) {
  if (!node.up) return "down";
  if (node.draining) return node.slabs == 0 && node.store_keys == 0 ? "drained" : "draining";
  return node.under_pressure ? "shedding" : "up";
}

std::string spill_of(const NodeInfo& node) {
  if (node.spill_bytes == 0) return "-";
  return format_size(node.spilled_bytes) + " of " + format_size(node.spill_bytes);
}

std::string format_stores(const PoolStatus& status) {
  if (status.stores.empty()) return {};
  std::uint64_t keys = 0;
  std::uint64_t bytes = 0;
  for (const NodeInfo& node : status.nodes) {
    keys += node.up ? node.store_keys : 0;
    bytes += node.up ? node.store_bytes : 0;
  }
  std::vector<std::vector<std::string>> rows{{"COPIES", "FINGERPRINT", "NAME"}};
  if (!status.tenants.empty()) rows.back().insert(rows.back().end() - 1, "TENANT");
  for (const StoreInfo& store : status.stores) {
    rows.push_back({std::to_string(store.copies), quote(store.fingerprint),
                    printable(store.name) + (store.encrypted ? " (encrypted)" : "") +
                        (store.label.empty() ? "" : " +" + printable(store.label))});
    if (!status.tenants.empty()) rows.back().insert(rows.back().end() - 1, printable(store.tenant));
  }
  return fmt::format("\nStores: {}, with {} keys and copies in {} that regions leave\n{}",
                     status.stores.size(), keys, format_size(bytes), format_table(rows));
}

std::string as_text(const PoolStatus& status, const Summary& summary) {
  std::vector<std::vector<std::string>> rows{
      {"STATE", "MEMORY", "USED", "SLABS", "CORRUPT READS", "DOMAIN", "NODE"}};
  constexpr std::ptrdiff_t kSpillColumn = 3;
  const bool spills = std::any_of(status.nodes.begin(), status.nodes.end(),
                                  [](const NodeInfo& node) { return node.spill_bytes != 0; });
  if (spills) rows.back().insert(rows.back().begin() + kSpillColumn, "ON DISK");
  for (const NodeInfo& node : status.nodes) {
    std::string remarks = node.hosts_catalog ? " (catalog)" : "";
    for (const std::string& label : node.labels) remarks += " +" + printable(label);
    rows.push_back({state_of(node), format_size(node.memory_bytes), format_size(node.used_bytes),
                    std::to_string(node.slabs), std::to_string(node.corrupt_reads),
                    printable(node.zone.empty() ? node.host : node.zone),
                    printable(node.address) + remarks});
    if (spills) rows.back().insert(rows.back().begin() + kSpillColumn, spill_of(node));
  }
  std::string text = fmt::format(
      "Nodes: {} of {} up, with {} of {} used\n{}\nRegions: {} of {} healthy\n",
      status.nodes.size() - summary.nodes_down, status.nodes.size(),
      format_size(summary.used_bytes), format_size(summary.memory_bytes), format_table(rows),
      status.regions.size() - summary.regions_unhealthy, status.regions.size());
  return text + format_regions(status.regions) + format_stores(status) +
         (status.tenants.empty() ? "" : "\n" + format_tenants(status.tenants));
}

PoolStatus status_once_up(Client& client, std::uint64_t wanted) {
  const Duration limit = wanted == 0 ? Duration::zero() : *resolve(client.settings).timeout;
  std::optional<Pool> pool;
  return while_unavailable(limit, [&] {
    if (!pool) pool = client.connect();
    PoolStatus status = pool->status();
    const std::uint64_t up = std::ranges::count(status.nodes, true, &NodeInfo::up);
    if (up >= wanted) return status;
    fail(ErrorCode::unavailable, "only {} of {} nodes are up after {}; --timeout gives them longer",
         up, wanted, format_duration(limit));
  });
}

}  // namespace

void add_status_command(Command& parent) {
  auto client = std::make_shared<Client>();
  Command& command = parent.add_command("status", "Show the pool's nodes, regions and stores");
  command.details = "The exit status is 1 if a node is down or a region is not healthy.";
  command.examples = {"farspan status --pool farspan://127.0.0.1:7411",
                      "farspan status --json | jq '.nodes[] | select(.up | not)'"};
  auto wanted = std::make_shared<std::uint64_t>(0);
  command.add({.name = "--wait-for-nodes",
               .placeholder = "N",
               .help = "First wait until this many nodes are up, for --timeout at most",
               .assign = count_into(*wanted)});
  client->declare(command);
  command.run = [client, wanted] {
    const PoolStatus status = status_once_up(*client, *wanted);
    const Summary summary = summarise(status);
    print(client->json ? as_json(status, summary) : as_text(status, summary));
    return summary.healthy() ? kFine : kFailed;
  };
}

}  // namespace farspan::cli
