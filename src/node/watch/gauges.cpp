#include "node/watch/gauges.hpp"

namespace farspan::node {

NodeInfo Gauges::describe() const {
  protocol::NodeRecord now;
  parts_.slabs.describe(now);
  return {.address = self_.node.address,
          .up = true,
          .hosts_catalog = self_.hosts_catalog,
          .memory_bytes = now.memory_bytes,
          .used_bytes = now.used_bytes,
          .slabs = now.slabs,
          .corrupt_reads = now.corrupt_reads,
          .host = self_.host,
          .zone = self_.zone,
          .labels = self_.labels,
          .draining = parts_.heartbeat.news().is_draining,
          .under_pressure = parts_.heartbeat.is_under_pressure(),
          .spill_bytes = now.spill_bytes,
          .spilled_bytes = now.spilled_bytes};
}

NodeActivity Gauges::read(const protocol::Identity& caller) const {
  NodeActivity node{.info = describe(),
                    .id = self_.node.id,
                    .reaches_catalog = parts_.heartbeat.reaches_catalog(),
                    .repair_bytes = parts_.filler.filled_bytes(),
                    .repair_slabs_waiting = parts_.filler.waiting()};
  std::map<const Tenant*, protocol::NodeRecord> stores;
  for (const auto& [tenant, table] : parts_.stores.tables()) table->describe(stores[tenant]);
  node.uptime_us = (Clock::now() - started_) / 1us;
  for (const Tenant* tenant : parts_.tenancy.all()) {
    TenantActivity own{tenant->name, parts_.traffic.of(tenant->name), tenant->connections,
                       stores[tenant].store_bytes, stores[tenant].store_keys};
    add_traffic(node.traffic, own.traffic);
    node.connections += own.connections;
    node.info.store_bytes += own.store_bytes;
    node.info.store_keys += own.store_keys;
    if (caller.role != protocol::Role::tenant || caller.tenant == own.name)
      node.tenants.push_back(std::move(own));
  }
  return node;
}

bool Gauges::has_spill_problem() const {
  const SpillDisk* disk = parts_.slabs.disk();
  return disk != nullptr && !disk->problem().empty();
}

}  // namespace farspan::node
