#pragma once

#include "base/settings.hpp"
#include "control/warden.hpp"
#include "node/control_service.hpp"
#include "node/departure.hpp"
#include "node/rdma_service.hpp"
#include "node/scrubber.hpp"
#include "node/shedder.hpp"
#include "node/store/keeper.hpp"
#include "node/watch/site.hpp"
#include "transport/server.hpp"

namespace farspan::node {

enum class Reach {
  /// A `farspan serve`.
  pool,
  /// An embedded pool: only this process, over a Unix socket.
  own_process,
};

/// A running node: its parts, and the order in which they start and stop.
class Node {
 public:
  /// `settings` are resolved. Returns once it has joined and serves.
  Node(const NodeSettings& settings, Reach reach);
  ~Node();

  [[nodiscard]] const protocol::NodeRef& self() const { return self_; }
  [[nodiscard]] bool is_inherited() const { return !birthplace_.is_here(); }

  std::vector<Holding> drain(const std::function<bool()>& is_cut_short);

 private:
  /// Returns the node that hosts the built-in catalog, if that is another.
  std::optional<protocol::NodeRef> find_pool(const NodeSettings& settings, bool is_on_loopback);
  void assemble(const NodeSettings& settings, const std::optional<protocol::NodeRef>& host);
  void check_same_secret() const;
  [[nodiscard]] const protocol::Secret* secret() const { return secret_ ? &*secret_ : nullptr; }
  void start();
  void shut_down();

  protocol::NodeRef self_;
  const std::optional<protocol::Secret> secret_;
  std::uint64_t pool_ = 0;
  const Duration drain_timeout_;
  CatalogFate catalog_fate_ = CatalogFate::stays;
  TrafficBook traffic_;
  std::optional<SpillDisk> disk_;
  RdmaService rdma_;
  SlabTable slabs_;
  control::Fleet fleet_;
  /// For blocks, which heartbeats must not queue behind.
  control::Fleet bulk_;
  const Birthplace birthplace_;
  std::unique_ptr<control::Catalog> whole_catalog_;
  /// The pool's part of it.
  std::unique_ptr<control::Catalog> catalog_;
  std::optional<Tenancy> tenancy_;
  std::optional<StoreHall> stores_;
  std::optional<control::Ledger> ledger_;
  std::optional<control::Sessions> sessions_;
  std::optional<control::Coordinator> coordinator_;
  std::optional<control::Mender> mender_;
  std::optional<control::Warden> warden_;
  std::optional<Heartbeat> heartbeat_;
  std::optional<Filler> filler_;
  std::optional<Gauges> gauges_;
  std::optional<Upkeep> upkeep_;
  std::optional<Scrubber> scrubber_;
  std::optional<Spiller> spiller_;
  std::optional<Shedder> shedder_;
  std::optional<StoreKeeper> keeper_;
  std::optional<transport::Server> server_;
  std::optional<ControlService> control_;
  std::optional<Site> site_;
};

}  // namespace farspan::node
