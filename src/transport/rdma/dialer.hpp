#pragma once

#include "transport/link.hpp"
#include "transport/rdma/hub.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::transport::rdma {

/// Makes a queue pair from one NIC to a node: asks what the node offers, picks a partner, and has
/// both ends joined. It has no deadline, so a frozen node connects when it thaws. All calls are
/// made on the loop.
class Dialer final : Exchange {
 public:
  struct Connection {
    std::shared_ptr<QueuePair> pair;
    std::size_t remote_nic = 0;
    QueuePair::Place probe;
  };
  struct Callbacks {
    std::function<void(const protocol::RdmaNic& partner, double gb_per_s, bool paces)> on_paired;
    std::function<void(Connection)> on_joined;
    /// `has_more_ways` if dialing again would try another of the node's NICs.
    std::function<void(const Error& error, bool has_more_ways)> on_failed;
  };

  /// `socket` leads to the node, and may be destroyed first.
  Dialer(Hub& hub, Link& socket, std::size_t nic, QueuePair::Owner& owner, Callbacks callbacks)
      : hub_(hub), socket_(socket), nic_(nic), owner_(owner), callbacks_(std::move(callbacks)) {}
  ~Dialer() {
    if (made_.pair) made_.pair->close();
  }

  /// Unless `keeps_partner`, each call after a failure takes the next way.
  void dial(bool keeps_partner);
  /// The way that was joined has turned out not to work. Returns whether there are more.
  bool reject();
  /// That way works.
  void approve() { tried_ = 0; }
  /// Forgets a queue pair that is being joined, and returns whether there was one.
  bool hang_up();
  /// "from mlx5_0 (10.0.0.1) to mlx5_1 (10.0.0.2)".
  [[nodiscard]] const std::string& way() const { return way_; }

 private:
  void ask(protocol::Type type, std::string request);
  void choose(const protocol::RdmaOffer& offer);
  void join(const protocol::RdmaAccept& accept);
  void give_up(const Error& error);

  void on_reply(Reply& reply) override;
  void on_failure(const Error& error) override { give_up(error); }
  void on_silence(const Error& /*error*/) override { patient_since.reset(); }

  Hub& hub_;
  Link& socket_;
  const std::size_t nic_;
  QueuePair::Owner& owner_;
  const Callbacks callbacks_;
  std::string request_;
  Connection made_;
  std::string way_;
  bool is_joining_ = false;
  bool keeps_partner_ = false;
  std::size_t choice_ = 0;
  std::size_t ways_ = 0;
  /// Since the last way that worked, or since all had been tried.
  std::size_t tried_ = 0;
};

}  // namespace farspan::transport::rdma
