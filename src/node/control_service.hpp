#pragma once

#include "control/coordinator.hpp"
#include "node/upkeep.hpp"
#include "node/watch/gauges.hpp"
#include "node/workers.hpp"
#include "transport/connection.hpp"

namespace farspan::node {

/// What one connection has said about its client. When the connection has been closed by its peer
/// and its last request has finished, the client's session is detached.
class Attachment {
 public:
  explicit Attachment(Upkeep& upkeep) : upkeep_(upkeep) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  /// Thread-safe.
  void note(const protocol::RegionRequest& request);
  void note_hang_up() { has_hung_up_ = true; }

 private:
  Upkeep& upkeep_;
  std::atomic<bool> has_hung_up_{false};
  std::mutex mutex_;
  std::uint64_t session_ = 0;  // This and the next are guarded by `mutex_`.
  std::uint64_t generation_ = 0;
};

/// Answers the requests that block, on worker threads.
class ControlService {
 public:
  struct Parts {
    protocol::NodeRef self;
    std::uint64_t pool = 0;
    /// Empty for etcd.
    protocol::NodeRef catalog_host;
    SlabTable& slabs;
    /// What other nodes are served, if this one is the host.
    control::Catalog& whole_catalog;
    const control::Ledger& ledger;
    control::Sessions& sessions;
    control::Coordinator& coordinator;
    Heartbeat& heartbeat;
    Upkeep& upkeep;
    Tenancy& tenancy;
    const Gauges& gauges;
    /// Null if the pool has none.
    const protocol::Secret* secret = nullptr;
  };

  explicit ControlService(Parts parts) : parts_(std::move(parts)) {}

  [[nodiscard]] std::shared_ptr<Attachment> make_attachment() const {
    return std::make_shared<Attachment>(parts_.upkeep);
  }

  /// Takes on any request that is not about blocks. On the connection's loop.
  void on_request(transport::Connection& connection, const protocol::Header& request,
                  transport::Bytes payload, const protocol::Identity& caller,
                  const std::shared_ptr<Attachment>& attachment);

 private:
  Workers& workers_for(protocol::Type type);
  std::string answer(protocol::Type type, const std::string& payload,
                     const protocol::Identity& caller, Attachment& attachment);
  std::string answer_administrator(const protocol::TenantRequest& request);
  /// Decodes a client's request, and refuses it if it is meant for another pool.
  template <class Request>
  Request admit(const std::string& payload) const;
  std::string answer_client(protocol::Type type, const protocol::RegionRequest& request,
                            Attachment& attachment);
  std::string obey(protocol::Type type, const protocol::SlabOrder& order);

  const Parts parts_;
  // A request waits only for requests of the groups above its own, so none can starve the one that
  // it needs. Heartbeats and reviews are apart so that they never queue behind reservations.
  Workers fences_{"farspan-fence", 4};
  Workers watchers_{"farspan-gauges", 2};
  Workers prompt_{"farspan-catalog", 2};
  Workers heartbeats_{"farspan-attach", 8};
  Workers reviews_{"farspan-review", 4};
  Workers reservations_{"farspan-reserve", 4};
  Workers clients_{"farspan-control", 64};
};

}  // namespace farspan::node
