#pragma once

#include <map>

#include "control/catalog.hpp"
#include "farspan/units.hpp"

/// Which nodes are in the pool, and which of them are up.
namespace farspan::control {

struct Member {
  protocol::NodeRecord record;
  /// Whether it sends heartbeats. One that does not loses nothing by it.
  bool up = false;
  bool is_draining = false;

  [[nodiscard]] bool takes_slabs() const { return up && !is_draining && !record.under_pressure; }
};

/// The pool's nodes at one time.
class Roster {
 public:
  explicit Roster(Catalog& catalog);
  explicit Roster(std::vector<Member> members);

  /// Sorted by address.
  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  /// Null if it has left, or another has taken its address.
  [[nodiscard]] const Member* find(std::uint64_t node) const;
  [[nodiscard]] bool is_up(std::uint64_t node) const;
  /// How many of the column's current slabs are on nodes that are up.
  [[nodiscard]] unsigned count_up(const protocol::Column& column) const;

  /// Supposes that the node is being drained.
  void mark_draining(std::uint64_t node) { members_.at(index_.at(node)).is_draining = true; }

 private:
  std::vector<Member> members_;
  std::map<std::uint64_t, std::size_t> index_;
};

/// Enters a node, and forgets the nodes that had its address before it.
void join(Catalog& catalog, const protocol::NodeRecord& record, Duration timeout);

/// Enters a node's record. It is up until `timeout` passes without a renewal of key::alive.
void enlist(Catalog& catalog, const protocol::NodeRecord& record, Duration timeout);

void leave(Catalog& catalog, std::uint64_t node);

}  // namespace farspan::control
