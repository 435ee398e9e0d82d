#pragma once

#include <deque>
#include <map>

#include "base/settings.hpp"
#include "node/rdma_session.hpp"
#include "node/workers.hpp"
#include "transport/connection.hpp"

namespace farspan::node {

/// What a node offers over RDMA. Its queue pairs have threads of their own, so that any other
/// thread may wait for blocks that are landing. Thread-safe.
class RdmaService {
 public:
  /// One connection's queue pairs, which end with it. On that connection's loop only.
  class Caller {
   public:
    /// They reach only this tenant's memory. `stores` are its own.
    Caller(RdmaService& service, const std::string& tenant, const StoreService& stores)
        : service_(service), tenant_(tenant), stores_(stores), id_(service.callers_++) {}
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

    void connect(const protocol::RdmaConnect& request, transport::Connection::Deferred answer);

   private:
    RdmaService& service_;
    const std::string tenant_;
    const StoreService stores_;
    const std::uint64_t id_;
  };

  /// If RDMA cannot be had, this throws where the settings name devices, and otherwise offers none.
  explicit RdmaService(const NodeSettings& settings);
  ~RdmaService() { stop(); }

  /// Null if it offers none.
  [[nodiscard]] const transport::rdma::Fabric* fabric() const { return fabric_.get(); }
  /// Throws `unsupported`, with the cause, if it offers none.
  void check_offered() const;
  [[nodiscard]] protocol::RdmaOffer offer() const;
  /// For the log.
  [[nodiscard]] std::string describe() const;

  /// Bytes a second of all its ports together.
  [[nodiscard]] std::uint64_t speed() const;

  /// With `paces`, clients are told to ask for credit.
  void start(SlabTable& slabs, TrafficBook& traffic, const NodeSettings& settings, bool paces);
  /// For a tenant that the slab is shared with. It is answered on another thread.
  void grant_to_guest(std::shared_ptr<Slab> slab, std::string tenant,
                      transport::Connection::Deferred answer);
  /// Once no Caller is left.
  void stop();

 private:
  struct Thread {
    explicit Thread(Duration spin) : loop("farspan-pull", spin) {}

    /// What a tenant's queue pairs can read beside its data.
    struct Quarters {
      explicit Quarters(const transport::rdma::Domain& domain)
          : bounce(domain), probe(domain, codec::kBlockBytes) {}

      transport::rdma::Bounce bounce;
      transport::rdma::Pinned probe;
    };

    std::map<std::string, Quarters> quarters;  // By tenant. On `loop` only.
    transport::Loop loop;
    // On `loop` only.
    std::optional<transport::rdma::Completions> completions;
    std::map<std::pair<std::uint64_t, std::uint8_t>, RdmaSession> sessions;  // By caller and rail.
  };

  std::unique_ptr<transport::rdma::Fabric> fabric_;
  std::string obstacle_;
  bool paces_ = false;
  SlabTable* slabs_ = nullptr;
  TrafficBook* traffic_ = nullptr;
  std::optional<Workers> granters_;
  std::deque<Thread> threads_;
  std::atomic<std::uint64_t> callers_{0};
};

}  // namespace farspan::node
