#pragma once

#include <deque>
#include <map>

#include "base/fork.hpp"
#include "client/gateway.hpp"
#include "client/lane.hpp"
#include "client/registry.hpp"
#include "client/reviser.hpp"
#include "client/session.hpp"
#include "client/trace/meter.hpp"

namespace farspan::client {

/// One connection to a pool: its session, its lanes, and the nodes that it has met. Thread-safe.
class Pool {
 public:
  /// `settings` are resolved. `embedded` is kept until everything else is gone.
  Pool(ClientSettings settings, std::vector<transport::Endpoint> nodes,
       std::shared_ptr<void> embedded);
  ~Pool();

  [[nodiscard]] bool is_inherited() const { return !birthplace_.is_here(); }
  [[nodiscard]] const ClientSettings& settings() const { return settings_; }
  [[nodiscard]] trace::Meter& meter() { return meter_; }
  [[nodiscard]] Session& session() { return session_; }
  [[nodiscard]] Reviser& reviser() { return reviser_; }
  [[nodiscard]] Network& network() { return network_; }
  [[nodiscard]] Registry& registry() { return registry_; }
  [[nodiscard]] Gateways& gateways() { return gateways_; }

  [[nodiscard]] std::size_t lane_count() const { return *settings_.threads; }
  [[nodiscard]] Lane& lane(std::size_t index) { return *lanes_[index]; }
  /// Always the same for one thread, so that its small requests travel together.
  [[nodiscard]] Lane& home_lane();
  /// Each in turn.
  [[nodiscard]] Lane& next_lane() { return lane(turn_++ % lane_count()); }

  /// Mappings have as many lanes again, which follow the others. A lane that met an absent page in
  /// a caller's buffer would otherwise wait for itself.
  void start_fault_lanes();
  [[nodiscard]] Lane& fault_lane(std::size_t turn) {
    return lane(lane_count() + turn % lane_count());
  }

  /// Chooses the transport when it first meets the node. If its name cannot be resolved this
  /// throws, unless `is_dispensable`: then each request to the peer fails instead.
  Peer& peer(const protocol::NodeRef& node, bool is_dispensable);
  [[nodiscard]] std::vector<Path> paths() const;
  [[nodiscard]] ClientStats stats() const;

 private:
  [[nodiscard]] std::unique_ptr<Peer> meet(const protocol::NodeRef& node);

  const std::shared_ptr<void> embedded_;
  const ClientSettings settings_;
  const transport::Access access_;
  trace::Meter meter_{settings_.trace.value_or("")};
  Network network_{settings_};
  Gateways gateways_{settings_, network_};
  Registry registry_;
  Session session_;
  const Birthplace birthplace_;
  std::vector<std::unique_ptr<Lane>> lanes_;  // Null until they are started.
  std::atomic<std::size_t> turn_{0};

  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::unique_ptr<Peer>> peers_;       // By node; guarded by `mutex_`.
  std::map<std::uint64_t, std::unique_ptr<Peer>> unresolved_;  // Likewise.
  Reviser reviser_{*this, embedded_ == nullptr};
};

}  // namespace farspan::client
