#include "control/tenants.hpp"

#include "control/keys.hpp"
#include "control/membership.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

using protocol::TenantRecord;
using protocol::TenantRequest;
using protocol::TokenRecord;
using Action = TenantRequest::Action;

constexpr Duration kAnnouncementWait = 2s;
constexpr std::uint64_t kLongestGraceSeconds = 366 * 24 * 3600;

[[noreturn]] void fail_no_tenant(const std::string& name) {
  fail(ErrorCode::not_found, "the pool has no tenant \"{}\"", name);
}

void check_tenant_request(const TenantRequest& request) {
  protocol::check_tenant_name(request.name);
  if (request.name == protocol::kDefaultTenant)
    fail(ErrorCode::invalid_argument, "that name is the administrator's, who has the secret");
  if (request.action > Action::revoke)
    fail(ErrorCode::unsupported, "this node does not know that request; it may be older");
  if (request.weight > protocol::kMaxWeight)
    fail(ErrorCode::invalid_argument, "a weight is from 1 to {}", protocol::kMaxWeight);
  if (request.grace_seconds > kLongestGraceSeconds)
    fail(ErrorCode::invalid_argument, "old tokens can work for a year at most");
}

void issue_token(TenantRecord& tenant, const TenantRequest& request, std::uint64_t now) {
  // One more second, since this one has begun.
  const std::uint64_t end = request.grace_seconds == 0 ? now : now + request.grace_seconds + 1;
  for (TokenRecord& token : tenant.tokens) {
    if (token.works_at(end)) token.expires = end;
  }
  std::erase_if(tenant.tokens, [&](const TokenRecord& token) { return !token.works_at(now); });
  if (tenant.tokens.size() >= protocol::kMaxTokens)
    fail(ErrorCode::no_space, "{} of its tokens still work; revoke some", tenant.tokens.size());
  tenant.tokens.push_back({++tenant.issued, now, 0, request.id});
}

}  // namespace

std::uint64_t calendar_time() { return std::chrono::system_clock::now().time_since_epoch() / 1s; }

Tenant get_tenant(Catalog& catalog, const std::string& name) {
  protocol::check_tenant_name(name);
  const auto entry = catalog.get(key::tenant(name));
  if (!entry) fail_no_tenant(name);
  const auto usage = catalog.get(key::usage(name));
  return {protocol::decode<TenantRecord>(entry->value), usage ? key::last_id(usage->value) : 0};
}

std::vector<Tenant> list_tenants(Catalog& catalog) {
  std::map<std::string, std::uint64_t> used;
  for (const Entry& entry : catalog.list(key::kUsage)) used[entry.key] = key::last_id(entry.value);
  std::vector<Tenant> tenants;
  for (const Entry& entry : catalog.list(key::kTenants)) {
    Tenant& tenant = tenants.emplace_back(Tenant{protocol::decode<TenantRecord>(entry.value)});
    tenant.used = used[key::usage(tenant.record.name)];
  }
  return tenants;
}

std::uint64_t edit_tenant(Catalog& catalog, const TenantRequest& request) {
  check_tenant_request(request);
  const bool issues = request.action == Action::add || request.action == Action::rotate;
  const std::string key = key::tenant(request.name);
  while (true) {
    const auto entry = catalog.get(key);
    if (!entry && request.action != Action::add) fail_no_tenant(request.name);
    auto tenant =
        entry ? protocol::decode<TenantRecord>(entry->value) : TenantRecord{.name = request.name};
    for (const TokenRecord& token : tenant.tokens) {
      if (issues && request.id != 0 && token.request == request.id) return token.number;
    }
    if (entry && request.action == Action::add)
      fail(ErrorCode::already_exists, "it exists; `farspan tenant rotate` gives it a new token");
    if (request.has_quota) tenant.quota = request.quota;
    if (request.weight != 0) tenant.weight = request.weight;
    if (issues) issue_token(tenant, request, calendar_time());
    if (request.action == Action::revoke) {
      if (request.token > tenant.issued)
        fail(ErrorCode::not_found, "its latest token has the number {}", tenant.issued);
      std::erase_if(tenant.tokens, [&](const TokenRecord& token) {
        return request.token == 0 || token.number == request.token;
      });
    }
    if (catalog.commit({.conditions = {{key, entry ? entry->revision : 0}},
                        .puts = {{key, encode(tenant)}, {key::kTenancy, ""}}}))
      return issues ? tenant.issued : 0;
  }
}

void announce_tenants(Catalog& catalog, Fleet& fleet) {
  std::vector<std::future<std::string>> replies;
  const Roster roster(catalog);
  for (const Member& member : roster.members()) {
    if (!member.up) continue;
    replies.push_back(
        fleet.send(member.record.node, protocol::Type::review_tenants, "", kAnnouncementWait));
  }
  for (const auto& reply : replies) reply.wait();
}

std::uint64_t quota_bytes(const protocol::RegionRecord& record) {
  std::uint64_t blocks = record.blocks();
  for (const protocol::ExtentRecord& extent : record.pending) blocks += extent.striping.blocks;
  return blocks / record.redundancy.data() * record.redundancy.pieces() * codec::kBlockBytes;
}

void charge_quota(Catalog& catalog, const std::string& tenant, std::uint64_t before,
                  std::uint64_t after, Transaction& change) {
  if (before == after || tenant == protocol::kDefaultTenant) return;
  const auto record = catalog.get(key::tenant(tenant));
  if (!record) fail_no_tenant(tenant);
  const std::uint64_t quota = protocol::decode<TenantRecord>(record->value).quota;
  const auto usage = catalog.get(key::usage(tenant));
  const std::uint64_t used = usage ? key::last_id(usage->value) : 0;
  const std::uint64_t others = used - std::min(used, before);
  if (quota != 0 && after > before && others + after > quota) {
    fail(ErrorCode::no_space,
         "it needs {} with its copies or parity, and tenant \"{}\" has {} of its quota of {} left; "
         "remove a region or have the quota raised",
         format_size(after - before), tenant, format_size(quota - std::min(quota, used)),
         format_size(quota));
  }
  change.conditions.push_back({record->key, record->revision});
  change.conditions.push_back({key::usage(tenant), usage ? usage->revision : 0});
  change.puts.push_back({key::usage(tenant), key::id(others + after)});
  if (quota != 0) change.puts.push_back({key::kTenancy, ""});
}

}  // namespace farspan::control
