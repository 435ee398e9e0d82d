#pragma once

#include "control/catalog.hpp"
#include "control/fleet.hpp"
#include "protocol/tenants.hpp"

/// Tenants in the catalog: their tokens, and what their regions take of their quotas.
namespace farspan::control {

/// Seconds since 1970.
std::uint64_t calendar_time();

struct Tenant {
  protocol::TenantRecord record;
  std::uint64_t used = 0;
};

/// Throws not_found.
Tenant get_tenant(Catalog& catalog, const std::string& name);
/// Sorted by name.
std::vector<Tenant> list_tenants(Catalog& catalog);

/// Returns the number of the token that it has issued, or 0.
std::uint64_t edit_tenant(Catalog& catalog, const protocol::TenantRequest& request);

/// Has the nodes that are up take over a change now. Those that fail to find it by themselves.
void announce_tenants(Catalog& catalog, Fleet& fleet);

/// What the region takes of its tenant's quota.
std::uint64_t quota_bytes(const protocol::RegionRecord& record);

/// Adds to `change` what a region's growing or shrinking does to its tenant's usage. Throws
/// no_space if it grows beyond the quota.
void charge_quota(Catalog& catalog, const std::string& tenant, std::uint64_t before,
                  std::uint64_t after, Transaction& change);

}  // namespace farspan::control
