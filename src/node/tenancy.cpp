#include "node/tenancy.hpp"

#include "base/system.hpp"
#include "codec/value_sums.hpp"
#include "control/keys.hpp"
#include "control/membership.hpp"

namespace farspan::node {

using protocol::kDefaultTenant;

Tenant::Tenant(std::string own_name)
    : name(std::move(own_name)), id(name == kDefaultTenant ? 0 : codec::name_entry(0, name).seed) {}

Pass::Pass(protocol::Identity identity, Tenant& tenant, Flag is_revoked)
    : identity_(std::move(identity)), tenant_(tenant), is_revoked_(std::move(is_revoked)) {
  ++tenant_.connections;
}

Tenancy::Tenancy(control::Catalog& catalog, std::uint64_t pool, std::uint64_t memory)
    : catalog_(catalog), pool_(pool), memory_(memory), most_connections_(descriptor_limit() / 2) {
  known_.try_emplace(kDefaultTenant, kDefaultTenant);
}

void Tenancy::start(std::function<void()> on_change) {
  {
    const std::lock_guard lock(review_mutex_);
    on_change_ = std::move(on_change);
  }
  review();
  routine_.start([this] {
    {
      // First, so that tokens expire while the catalog is away.
      const std::lock_guard lock(mutex_);
      follow_records();
    }
    review();
    return 1s;
  });
}

void Tenancy::review() {
  const std::lock_guard lock(review_mutex_);
  const auto revision_of = [this](const char* key) {
    return catalog_.get(key).value_or(control::Entry()).revision;
  };
  const std::pair revisions(revision_of(control::key::kTenancy),
                            revision_of(control::key::kMembers));
  if (revisions == revisions_) return;
  const std::vector<control::Tenant> tenants = control::list_tenants(catalog_);
  const bool has_quotas = std::any_of(tenants.begin(), tenants.end(),
                                      [](const auto& each) { return each.record.quota != 0; });
  take_over(tenants, has_quotas ? share_of_pool() : 0);
  on_change_();
  revisions_ = revisions;
}

/// Keys are spread by the nodes' memory. Those that are down count too, since they may come back.
double Tenancy::share_of_pool() const {
  std::uint64_t total = 0;
  const control::Roster roster(catalog_);
  for (const control::Member& member : roster.members()) total += member.record.ram_bytes();
  return static_cast<double>(memory_) / static_cast<double>(std::max(total, memory_));
}

void Tenancy::take_over(const std::vector<control::Tenant>& tenants, double share) {
  const std::lock_guard lock(mutex_);
  for (const auto& [record, used] : tenants) {
    Known& known = known_.try_emplace(record.name, record.name).first->second;
    known.record = record;
    known.tenant.weight = std::clamp(record.weight, 1U, protocol::kMaxWeight);
    const auto left =
        static_cast<double>(std::min(record.quota - std::min(record.quota, used), UINT64_MAX / 2));
    known.tenant.store_allowance =
        record.quota == 0 ? UINT64_MAX : static_cast<std::uint64_t>(left * share);
  }
  follow_records();
}

void Tenancy::follow_records() {
  const std::uint64_t now = control::calendar_time();
  for (auto& [name, known] : known_) {
    auto ended = std::exchange(known.flags, {});
    for (const protocol::TokenRecord& token : known.record.tokens) {
      if (!token.works_at(now)) continue;
      const auto old = ended.extract(token.number);
      known.flags[token.number] = old ? old.mapped() : std::make_shared<std::atomic<bool>>(false);
    }
    for (const auto& [number, flag] : ended) *flag = true;
  }
}

std::unique_ptr<Pass> Tenancy::admit(const protocol::Identity& caller) {
  const std::lock_guard lock(mutex_);
  if (caller.role != protocol::Role::tenant)
    return std::make_unique<Pass>(caller, known_.at(kDefaultTenant).tenant, nullptr);
  if (caller.pool != pool_) {
    fail(ErrorCode::denied,
         "the token is of another pool, or of this one before its catalog was lost; issue a new "
         "one");
  }
  const auto found = known_.find(caller.tenant);
  if (found == known_.end() || caller.token > found->second.record.issued) {
    routine_.wake();
    fail(ErrorCode::unavailable, "it has yet to learn of token {} of tenant \"{}\"", caller.token,
         caller.tenant);
  }
  Known& known = found->second;
  const auto flag = known.flags.find(caller.token);
  if (flag == known.flags.end()) {
    fail(ErrorCode::denied, "token {} of tenant \"{}\" has been revoked or rotated out",
         caller.token, caller.tenant);
  }
  if (known.tenant.connections >= most_connections_) {
    fail(ErrorCode::busy, "tenant \"{}\" has {} connections to it, and can have no more",
         caller.tenant, most_connections_);
  }
  return std::make_unique<Pass>(caller, known.tenant, flag->second);
}

Tenant& Tenancy::with_id(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  for (auto& [name, known] : known_) {
    if (known.tenant.id == id) return known.tenant;
  }
  fail(ErrorCode::unavailable, "it has yet to learn of a tenant");
}

std::vector<const Tenant*> Tenancy::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<const Tenant*> tenants;
  tenants.reserve(known_.size());
  for (const auto& [name, known] : known_) tenants.push_back(&known.tenant);
  return tenants;
}

}  // namespace farspan::node
