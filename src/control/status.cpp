#include "control/status.hpp"

#include "control/keys.hpp"
#include "control/stores.hpp"
#include "control/tenants.hpp"

namespace farspan::control {
namespace {

using protocol::RegionRecord;

std::string name_nodes(const std::set<std::string>& addresses) {
  std::string text;
  for (const std::string& address : addresses) text += (text.empty() ? "" : ", ") + address;
  return (addresses.size() == 1 ? "node " : "nodes ") + text;
}

/// Fills in health, problem and moving slabs.
void judge(const RegionRecord& record, const Roster& roster, RegionInfo& info) {
  std::vector<std::string> problems;
  const auto note = [&](Health health, std::string problem) {
    info.health = std::max(info.health, health);
    problems.push_back(std::move(problem));
  };
  std::set<std::string> down;
  std::set<std::string> gone;
  std::size_t absent = 0;
  for (const protocol::Column& column : record.columns()) {
    if (roster.count_up(column) < record.redundancy.data()) info.health = Health::lost;
    absent += record.redundancy.pieces();
    for (const protocol::SlabRecord& slab : column.slabs) {
      slab.is_current() ? --absent : ++info.moving_slabs;
      if (!slab.is_current() || roster.is_up(slab.node.id)) continue;
      (roster.find(slab.node.id) != nullptr ? down : gone).insert(slab.node.address);
    }
  }
  if (!down.empty()) note(Health::degraded, name_nodes(down) + " down");
  if (!gone.empty()) note(Health::degraded, name_nodes(gone) + " stopped or restarted");
  if (absent != 0) note(Health::degraded, fmt::format("{} of its slabs dropped", absent));
  if (info.health == Health::degraded) {
    problems.emplace_back(info.moving_slabs != 0 ? "being rebuilt"
                                                 : "waiting for another node with room");
  }
  const bool has_lost_writer = record.writer != 0 && !info.has_writer && !record.writer_is_idle;
  if (record.unsettled != 0 || (record.is_protected() && has_lost_writer)) {
    note(Health::degraded, "being checked for writes that did not finish");
  }
  if (!record.damage.empty()) note(Health::lost, "some blocks are damaged beyond repair");
  for (const std::string& problem : problems) {
    info.problem += (info.problem.empty() ? "" : "; ") + problem;
  }
}

std::vector<TenantInfo> tenants_for(Catalog& catalog, const protocol::Identity& caller) {
  const std::uint64_t now = calendar_time();
  std::vector<TenantInfo> all;
  for (const auto& [record, used] : caller.role == protocol::Role::tenant
                                        ? std::vector{get_tenant(catalog, caller.tenant)}
                                        : list_tenants(catalog)) {
    TenantInfo& info = all.emplace_back(TenantInfo{record.name, record.quota, record.weight, used});
    for (const protocol::TokenRecord& token : record.tokens) {
      if (token.works_at(now)) info.tokens.push_back({token.number, token.issued, token.expires});
    }
  }
  return all;
}

}  // namespace

PoolStatus pool_status(const Ledger& ledger, const protocol::Identity& caller, bool is_whole) {
  const auto sees_all_of = [&](const std::string& tenant) {
    return tenant == caller.tenant || (is_whole && caller.role != protocol::Role::tenant);
  };
  // Regions first, so that every node that they name has joined by the time that nodes are listed.
  const std::vector<RegionRecord> regions = ledger.list();
  const Roster roster(ledger.catalog());
  PoolStatus status;
  for (const auto& [node, up, is_draining] : roster.members()) {
    status.nodes.push_back({node.node.address, up, node.hosts_catalog, node.memory_bytes,
                            node.used_bytes, node.slabs, node.corrupt_reads, node.host, node.zone,
                            node.labels, is_draining, node.under_pressure, node.spill_bytes,
                            node.spilled_bytes, node.store_bytes, node.store_keys});
  }
  if (is_whole) {
    for (const protocol::StoreRecord& store : list_stores(ledger.catalog())) {
      if (!sees_all_of(store.tenant)) continue;
      status.stores.push_back({store.name, store.fingerprint, store.copies, store.label,
                               store.tenant, !store.key_check.empty()});
    }
    status.tenants = tenants_for(ledger.catalog(), caller);
  }
  const auto writers = key::last_ids(ledger.catalog().list(key::kWriters));

  for (const RegionRecord& record : regions) {
    if (record.name.empty() && !is_whole) continue;
    if (!sees_all_of(record.tenant) && !(is_whole && record.sharing.has(caller.tenant))) continue;
    RegionInfo info{.name = record.name,
                    .size = record.size,
                    .has_writer = writers.contains(record.writer),
                    .redundancy = record.redundancy,
                    .label = record.label,
                    .tenant = record.tenant,
                    .encrypted = !record.key_check.empty()};
    if (sees_all_of(record.tenant)) info.readers = record.sharing.readers;
    for (const protocol::NodeRef& node : nodes_of(record.extents))
      info.nodes.push_back(node.address);
    std::sort(info.nodes.begin(), info.nodes.end());
    judge(record, roster, info);
    status.regions.push_back(std::move(info));
  }
  std::sort(status.regions.begin(), status.regions.end(),
            [](const RegionInfo& a, const RegionInfo& b) {
              return std::tie(a.tenant, a.name) < std::tie(b.tenant, b.name);
            });
  return status;
}

}  // namespace farspan::control
