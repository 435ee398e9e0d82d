#pragma once

#include "control/routine.hpp"
#include "control/tenants.hpp"
#include "transport/shares.hpp"

namespace farspan::node {

/// A tenant, as a node knows it. It lasts as long as the node.
struct Tenant : transport::Sharer {
  explicit Tenant(std::string own_name);

  const std::string name;
  /// Stands for the name where only a number fits. 0 for the default tenant.
  const std::uint64_t id;
  /// What its quota leaves its stores on this node.
  std::atomic<std::uint64_t> store_allowance{UINT64_MAX};
  std::atomic<std::size_t> connections{0};
};

/// What one connection may do.
class Pass {
 public:
  using Flag = std::shared_ptr<std::atomic<bool>>;

  /// `is_revoked` is null for one that never is.
  Pass(protocol::Identity identity, Tenant& tenant, Flag is_revoked);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { --tenant_.connections; }

  [[nodiscard]] const protocol::Identity& identity() const { return identity_; }
  [[nodiscard]] Tenant& tenant() const { return tenant_; }
  [[nodiscard]] bool is_revoked() const {
    return is_revoked_ && is_revoked_->load(std::memory_order_relaxed);
  }

 private:
  const protocol::Identity identity_;
  Tenant& tenant_;
  const Flag is_revoked_;
};

/// A node's copy of the catalog's tenants, so that admitting a caller never waits for the catalog.
/// Thread-safe.
class Tenancy {
 public:
  /// `catalog` is that of the pool with this id. `memory` is what the node lends.
  Tenancy(control::Catalog& catalog, std::uint64_t pool, std::uint64_t memory);

  /// Only where there is a secret. `on_change` is called after each change that it takes over.
  void start(std::function<void()> on_change);
  [[nodiscard]] control::Routine& routine() { return routine_; }
  /// Takes over what has changed in the catalog.
  void review();

  /// The caller has proved that it is who it says. Throws `denied` if its token does not work.
  [[nodiscard]] std::unique_ptr<Pass> admit(const protocol::Identity& caller);
  /// Throws `unavailable` if it has yet to learn of it.
  [[nodiscard]] Tenant& with_id(std::uint64_t id);
  [[nodiscard]] std::vector<const Tenant*> all() const;

 private:
  struct Known {
    explicit Known(const std::string& name) : tenant(name) {}

    Tenant tenant;
    protocol::TenantRecord record;
    /// Of the tokens that work, by number.
    std::map<std::uint64_t, Pass::Flag> flags;
  };

  void take_over(const std::vector<control::Tenant>& tenants, double share);
  /// Gives each token that works now a flag, and raises the others'. Under `mutex_`.
  void follow_records();
  [[nodiscard]] double share_of_pool() const;

  control::Catalog& catalog_;
  const std::uint64_t pool_;
  const std::uint64_t memory_;
  const std::size_t most_connections_;
  std::function<void()> on_change_ = [] {};

  std::mutex review_mutex_;  // Guards the next, and makes the latest review land last.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> revisions_;

  mutable std::mutex mutex_;
  std::map<std::string, Known> known_;  // Guarded by `mutex_`.

  control::Routine routine_{"farspan-tenants", "look at the tenants"};
};

}  // namespace farspan::node
