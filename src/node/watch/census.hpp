#pragma once

#include "control/ledger.hpp"
#include "control/routine.hpp"
#include "farspan/status.hpp"

namespace farspan::node {

/// Counts the whole pool for its metrics. That means listing every region, so of the nodes that are
/// being scraped, one does it. Thread-safe.
class Census {
 public:
  struct Result {
    std::uint64_t nodes_up = 0;
    std::uint64_t nodes_down = 0;
    std::uint64_t healthy = 0;
    std::uint64_t degraded = 0;
    std::uint64_t lost = 0;
    std::uint64_t moving_slabs = 0;
    std::vector<TenantInfo> tenants{};
  };

  Census(std::uint64_t self, const control::Ledger& ledger);

  /// Never waits. Nothing unless this node is the one that counts, and can. Asking is what makes it
  /// a candidate.
  [[nodiscard]] std::optional<Result> latest();
  [[nodiscard]] control::Routine& routine() { return routine_; }

 private:
  Duration round();
  bool has_the_job();
  [[nodiscard]] Result count() const;

  const std::uint64_t self_;
  const control::Ledger& ledger_;
  Clock::time_point next_count_;  // On its thread only.

  std::mutex mutex_;  // Guards this group.
  Clock::time_point wanted_until_;
  Clock::time_point good_until_;
  std::optional<Result> result_;

  control::Routine routine_{"farspan-census", "count the pool for its metrics"};
};

}  // namespace farspan::node
