#pragma once

#include "control/membership.hpp"
#include "protocol/stores.hpp"

/// Stores in the catalog. It knows their names and options, and nothing of their keys.
namespace farspan::control {

/// Makes it if there is none and the request says so.
protocol::StoreReply open_store(Catalog& catalog, const protocol::StoreRequest& request);
void remove_store(Catalog& catalog, const protocol::StoreRequest& request);
/// Of all tenants.
std::vector<protocol::StoreRecord> list_stores(Catalog& catalog);

protocol::StoreReply describe(const protocol::StoreRecord& store, const Roster& roster);
/// Changes whenever what `describe` says of the nodes may have.
std::uint64_t digest_members(const Roster& roster);

}  // namespace farspan::control
