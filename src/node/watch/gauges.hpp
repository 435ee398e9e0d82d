#pragma once

#include "node/filler.hpp"
#include "node/watch/traffic.hpp"

namespace farspan::node {

/// Reads a node's figures from its parts, without the catalog. Thread-safe.
class Gauges {
 public:
  /// These outlive it.
  struct Parts {
    const SlabTable& slabs;
    const StoreHall& stores;
    const Tenancy& tenancy;
    const Heartbeat& heartbeat;
    const Filler& filler;
    const TrafficBook& traffic;
  };

  Gauges(protocol::NodeRecord self, const Parts& parts) : self_(std::move(self)), parts_(parts) {}

  /// With as much about tenants as that caller may see.
  [[nodiscard]] NodeActivity read(const protocol::Identity& caller) const;
  [[nodiscard]] bool has_spill_problem() const;

 private:
  [[nodiscard]] NodeInfo describe() const;

  const protocol::NodeRecord self_;
  const Parts parts_;
  const Clock::time_point started_ = Clock::now();
};

}  // namespace farspan::node
