#pragma once

#include "base/settings.hpp"
#include "control/ledger.hpp"
#include "node/heartbeat.hpp"
#include "node/spiller.hpp"

namespace farspan::node {

/// The setting `headroom`, or its default.
std::uint64_t headroom_of(const NodeSettings& settings);

/// Gives memory back when the node's own machine or cgroup runs short of it: stores evict first.
/// The node takes no new slabs, and spills those that clients have used least, or else has others
/// take them over.
class Shedder {
 public:
  Shedder(SlabTable& slabs, StoreHall& stores, const control::Ledger& ledger, Heartbeat& heartbeat,
          Spiller& spiller, std::string root, std::uint64_t headroom)
      : slabs_(slabs),
        stores_(stores),
        ledger_(ledger),
        heartbeat_(heartbeat),
        spiller_(spiller),
        root_(std::move(root)),
        headroom_(headroom) {}

  void start();
  [[nodiscard]] control::Routine& routine() { return routine_; }

 private:
  void round();
  void shed(std::uint64_t bytes);

  SlabTable& slabs_;
  StoreHall& stores_;
  const control::Ledger& ledger_;
  Heartbeat& heartbeat_;
  Spiller& spiller_;
  const std::string root_;
  const std::uint64_t headroom_;
  bool is_under_pressure_ = false;
  bool is_stuck_ = false;
  std::set<std::uint64_t> on_their_way_;
  Clock::time_point cooled_at_ = Clock::now();
  control::Routine routine_{"farspan-shed", "give memory back"};
};

}  // namespace farspan::node
