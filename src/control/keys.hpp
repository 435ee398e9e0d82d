#pragma once

#include <fmt/core.h>

#include <charconv>
#include <cstdint>
#include <set>
#include <string>

#include "base/fail.hpp"

/// The catalog's keys. Ids are 16 hexadecimal digits, in keys and in values.
namespace farspan::control::key {

inline std::string id(std::uint64_t value) { return fmt::format("{:016x}", value); }

/// The id that ends `text`.
inline std::uint64_t last_id(std::string_view text) {
  std::uint64_t value = 0;
  if (text.size() < 16 ||
      std::from_chars(text.end() - 16, text.end(), value, 16).ptr != text.end()) {
    fail(ErrorCode::protocol, "the catalog holds a malformed id");
  }
  return value;
}

/// The ids that end the keys of these entries.
std::set<std::uint64_t> last_ids(const auto& entries) {
  std::set<std::uint64_t> ids;
  for (const auto& entry : entries) ids.insert(last_id(entry.key));
  return ids;
}

/// The pool's random id, and an empty key with which all the keys below begin.
inline constexpr const char* kPool = "pool";
inline std::string pool(std::uint64_t pool) { return id(pool) + "/"; }

/// The id of the node that is the warden, where that is elected. Expires with its silence.
inline constexpr const char* kWarden = "warden";

/// The id of the node whose metrics count the regions. Expires when it is no longer scraped.
inline constexpr const char* kCensus = "census";

/// Empty. Put again whenever a slab moves, so that clients know when to look at their regions.
inline constexpr const char* kLayouts = "layouts";

/// Empty. Put again when a node joins or leaves, a drain begins or ends, or a store is removed.
inline constexpr const char* kMembers = "members";

/// Empty, and short-lived. The catalog's host is stopping, and has no --state to resume from.
inline constexpr const char* kEnding = "ending";

/// Empty. The pool has had a zone or a second machine, though those may be restarting now.
inline constexpr const char* kDomains = "domains";

/// A NodeRecord, until the node leaves or another takes its address.
inline constexpr const char* kNodes = "nodes/";
inline std::string node(std::uint64_t node) { return kNodes + id(node); }

/// Empty. Expires when the node's heartbeats stop.
inline constexpr const char* kAlive = "alive/";
inline std::string alive(std::uint64_t node) { return kAlive + id(node); }

/// Empty, or kLeaving if the node has been told to stop and cannot wait for the repair rate.
/// It outlasts the node's record by a day.
inline constexpr const char* kDraining = "draining/";
inline constexpr const char* kLeaving = "leaving";
inline std::string draining(std::uint64_t node) { return kDraining + id(node); }

/// The id of the region whose repair the node's readiness waits for, or empty once it has waited
/// for all. It is put when the node is probed, and goes with the node's record.
inline std::string awaited(std::uint64_t node) { return "awaited/" + id(node); }

/// A RegionRecord.
inline constexpr const char* kRegions = "regions/";
inline std::string region(std::uint64_t region) { return kRegions + id(region); }

/// The id of the region.
inline std::string name(std::string_view tenant, std::string_view name) {
  return fmt::format("names/{}/{}", tenant, name);
}

/// A StoreRecord.
inline constexpr const char* kStores = "stores/";
inline std::string store(std::string_view tenant, std::string_view name) {
  return fmt::format("{}{}/{}", kStores, tenant, name);
}

/// A TenantRecord. The default tenant has none.
inline constexpr const char* kTenants = "tenants/";
inline std::string tenant(std::string_view name) { return fmt::format("{}{}", kTenants, name); }

/// What the tenant's regions take of its quota, written as an id is. It changes with their records.
inline constexpr const char* kUsage = "usage/";
inline std::string usage(std::string_view tenant) { return fmt::format("{}{}", kUsage, tenant); }

/// Empty. Put again when a tenant's record changes, or the usage of one that has a quota.
inline constexpr const char* kTenancy = "tenancy";

/// The session's generation. Expires after the scratch timeout, or soon after its connection
/// closes.
inline std::string session(std::uint64_t session) { return "sessions/" + id(session); }

/// Empty. Expires after the lease timeout, and is erased when the session's connection closes.
inline constexpr const char* kWriters = "writers/";
inline std::string writer(std::uint64_t session) { return kWriters + id(session); }

/// The ids of its session and its region, or for a day two zeros if its request has been undone.
inline constexpr const char* kLeases = "leases/";
inline std::string lease(std::uint64_t token) { return kLeases + id(token); }
inline std::pair<std::uint64_t, std::uint64_t> parse_lease(std::string_view value) {
  return {last_id(value.substr(0, 16)), last_id(value)};
}

/// Empty. The warden is to look at the region.
inline constexpr const char* kAttend = "attend/";
inline std::string attend(std::uint64_t region) { return kAttend + id(region); }

/// The id of the session that owns this scratch region.
inline constexpr const char* kScratch = "scratch/";
inline std::string scratch(std::uint64_t region) { return kScratch + id(region); }

/// Empty. The node has a slab of the region to free or to fill.
inline std::string reviews(std::uint64_t node) { return "review/" + id(node) + "/"; }
inline std::string review(std::uint64_t node, std::uint64_t region) {
  return reviews(node) + id(region);
}

}  // namespace farspan::control::key
