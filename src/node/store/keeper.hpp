#pragma once

#include "control/fleet.hpp"
#include "node/heartbeat.hpp"
#include "protocol/stores.hpp"

namespace farspan::node {

/// Looks after a node's stores: frees those that have been removed, and while the node is being
/// drained, hands their values to the nodes that take its place.
class StoreKeeper {
 public:
  StoreKeeper(std::uint64_t self, StoreHall& hall, control::Catalog& catalog, control::Fleet& bulk,
              Heartbeat& heartbeat)
      : self_(self), hall_(hall), catalog_(catalog), bulk_(bulk), heartbeat_(heartbeat) {}

  void start();
  [[nodiscard]] control::Routine& routine() { return routine_; }

 private:
  struct Heirs {
    protocol::StoreReply reply;
    protocol::Owners owners;
  };

  Duration round();
  /// Returns the pool's stores, unless this node has nothing of any.
  std::vector<protocol::StoreRecord> drop_removed();
  void hand_over();
  /// Returns whether there were any.
  bool hand_over_some(const Tenant& tenant, StoreTable& table,
                      const std::map<std::uint64_t, Heirs>& heirs);

  const std::uint64_t self_;
  StoreHall& hall_;
  control::Catalog& catalog_;
  control::Fleet& bulk_;
  Heartbeat& heartbeat_;
  std::uint64_t seen_members_ = 0;
  Clock::time_point list_at_{};
  std::optional<Clock::time_point> drained_since_;
  control::Routine routine_{"farspan-stores", "look after the stores"};
};

}  // namespace farspan::node
