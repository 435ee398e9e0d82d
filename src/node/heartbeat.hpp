#pragma once

#include "control/membership.hpp"
#include "control/routine.hpp"
#include "node/store/hall.hpp"
#include "protocol/activity.hpp"

namespace farspan::node {

/// Keeps a node in the pool and its figures in the catalog, and remembers what clients ask of any
/// node, so that answering them never waits for the catalog. Thread-safe.
class Heartbeat {
 public:
  static constexpr Duration kLongestPeriod = 1s;
  /// For clients to learn of a change by themselves: a heartbeat, and then their own look.
  static constexpr Duration kNoticeTime = 2500ms;

  Heartbeat(protocol::NodeRecord self, const SlabTable& slabs, const StoreHall& stores,
            control::Catalog& catalog, Duration timeout, Duration ramp)
      : slabs_(slabs),
        stores_(stores),
        catalog_(catalog),
        id_(self.node.id),
        timeout_(timeout),
        ramp_(ramp),
        self_(std::move(self)) {}

  /// Joins the pool. `on_lapse` is called when the node finds that it was counted as down, and so
  /// may have missed anything.
  void start(std::function<void()> on_lapse);
  /// Returns whether the catalog has been told.
  bool leave();
  [[nodiscard]] control::Routine& routine() { return routine_; }
  [[nodiscard]] control::Routine& pulse() { return pulse_; }

  /// Tells the catalog this node's figures now, if they have changed.
  void report();
  /// The same, unless the catalog is away.
  void try_report();
  void set_pressure(bool is_under_pressure) { is_under_pressure_ = is_under_pressure; }
  [[nodiscard]] bool is_under_pressure() const { return is_under_pressure_; }

  /// Fills in what any reply to a client says about the pool.
  void tell(protocol::RegionReply& reply, bool with_others) const;

  struct News {
    /// As in RegionReply.
    std::uint64_t members = 0;
    /// Of this node.
    bool is_draining = false;
    /// The catalog is about to go for good, or has gone.
    bool is_pool_ending = false;
  };
  [[nodiscard]] News news() const;
  [[nodiscard]] bool reaches_catalog() const;
  /// This node too.
  [[nodiscard]] std::vector<protocol::Sighting> members() const;

 private:
  [[nodiscard]] Duration period() const { return std::min<Duration>(timeout_ / 4, kLongestPeriod); }
  void check_in();
  void look_around();
  void describe();

  const SlabTable& slabs_;
  const StoreHall& stores_;
  control::Catalog& catalog_;
  const std::uint64_t id_;
  const Duration timeout_;
  const Duration ramp_;
  const Clock::time_point started_ = Clock::now();
  std::function<void()> on_lapse_;
  std::atomic<bool> is_under_pressure_{false};
  Clock::time_point next_listing_;
  std::uint64_t listed_revision_ = 0;

  std::mutex report_mutex_;  // Guards this group, and makes the latest figures land last.
  protocol::NodeRecord self_;
  std::optional<protocol::NodeRecord> reported_;
  bool is_member_ = false;
  Clock::time_point stores_described_at_;

  mutable std::mutex news_mutex_;  // Guards this group.
  Clock::time_point reached_at_;
  std::uint64_t layouts_ = 0;
  News news_;
  std::vector<protocol::NodeRef> others_;
  std::vector<protocol::Sighting> members_;

  control::Routine routine_{"farspan-report", "report to the pool"};
  /// Does nothing else, so that a catalog that is slow to read or write costs no node its place.
  control::Routine pulse_{"farspan-beat", "send heartbeats"};
};

}  // namespace farspan::node
