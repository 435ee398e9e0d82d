// The coordinator's dealings with tenants: who may see a region, and what their quotas leave.

#include "control/coordinator.hpp"
#include "control/keys.hpp"
#include "control/tenants.hpp"

namespace farspan::control {

void Coordinator::check_owner(const Record& record, const Request& request) {
  if (record.tenant == request.tenant) return;
  if (!record.sharing.has(request.tenant)) fail_missing();
  fail(ErrorCode::denied, "tenant \"{}\" has shared it for reading only", record.tenant);
}

Coordinator::Record Coordinator::view_for(Record record, const Request& request) {
  if (record.tenant == request.tenant) return record;
  if (!record.sharing.has(request.tenant)) fail_missing();
  record.writer = record.lease = 0;
  record.sharing = {};
  return record;
}

void Coordinator::share(const Request& request) {
  const std::string& reader = request.other;
  if (reader == request.tenant) fail(ErrorCode::invalid_argument, "that tenant is its owner");
  if (reader != protocol::kDefaultTenant) get_tenant(catalog_, reader);
  ledger_.update(find({.name = request.name, .tenant = request.tenant}), [&](Record& record,
                                                                             Transaction&) {
    protocol::Sharing& sharing = record.sharing;
    if (sharing.has(reader) != request.undo) return true;
    if (request.undo) {
      std::erase(sharing.readers, reader);
    } else if (sharing.readers.size() < protocol::Sharing::kMostReaders) {
      sharing.readers.push_back(reader);
    } else {
      fail(ErrorCode::no_space, "it has {} readers, and can have no more", sharing.readers.size());
    }
    ++sharing.count;
    return true;
  });
}

std::uint64_t Coordinator::blocks_within_quota(const Record& record) {
  if (record.tenant == protocol::kDefaultTenant) return UINT64_MAX;
  const auto [tenant, used] = get_tenant(catalog_, record.tenant);
  if (tenant.quota == 0) return UINT64_MAX;
  return (tenant.quota - std::min(tenant.quota, used)) / codec::kBlockBytes /
         record.redundancy.pieces() * record.redundancy.data();
}

/// Its stores have what its regions leave of the quota, so they shrink before those grow.
void Coordinator::have_stores_give_way(const std::string& tenant) {
  if (tenant == protocol::kDefaultTenant || get_tenant(catalog_, tenant).record.quota == 0 ||
      catalog_.list(key::store(tenant, "")).empty())
    return;
  announce_tenants(catalog_, ledger_.fleet());
}

}  // namespace farspan::control
