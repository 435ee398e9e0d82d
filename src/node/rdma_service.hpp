#pragma once

#include <deque>
#include <map>

#include "base/settings.hpp"
#include "node/rdma_session.hpp"
#include "transport/connection.hpp"

namespace farspan::node {

/// What a node offers over RDMA. Its queue pairs have threads of their own, so that any other
/// thread may wait for blocks that are landing. Thread-safe.
class RdmaService {
 public:
  /// One connection's queue pairs, which end with it. On that connection's loop only.
  class Caller {
   public:
    explicit Caller(RdmaService& service) : service_(service), id_(service.callers_++) {}
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

    void connect(const protocol::RdmaConnect& request, transport::Connection::Deferred answer);

   private:
    RdmaService& service_;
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

  void start(SlabTable& slabs, StoreService& stores, const NodeSettings& settings);
  /// Once no Caller is left.
  void stop();

 private:
  struct Thread {
    Thread(transport::rdma::Fabric& fabric, Duration spin)
        : bounce(fabric), loop("farspan-pull", spin) {}

    transport::rdma::Bounce bounce;
    transport::Loop loop;
    // On `loop` only.
    std::optional<transport::rdma::Completions> completions;
    std::map<std::pair<std::uint64_t, std::uint8_t>, RdmaSession> sessions;  // By caller and rail.
  };

  std::unique_ptr<transport::rdma::Fabric> fabric_;
  std::string obstacle_;
  std::optional<transport::rdma::Pinned> probe_;
  SlabTable* slabs_ = nullptr;
  StoreService* stores_ = nullptr;
  std::deque<Thread> threads_;
  std::atomic<std::uint64_t> callers_{0};
};

}  // namespace farspan::node
