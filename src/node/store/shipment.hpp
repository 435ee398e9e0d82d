#pragma once

#include <deque>

#include "control/fleet.hpp"
#include "node/store/table.hpp"

namespace farspan::node {

/// Puts a node's values to other nodes, several at a time. One is removed here once each of those
/// has it whole or has no room for it, and otherwise stays for another try. One thread at a time.
class Shipment {
 public:
  /// `tenant` is the id of the table's.
  Shipment(StoreTable& table, std::uint64_t tenant, control::Fleet& fleet)
      : table_(table), tenant_(tenant), fleet_(fleet) {}

  // These throw if a node fails.
  void send(protocol::ValueRequest value, const std::vector<protocol::NodeRef>& nodes);
  void finish();

 private:
  struct Step {
    /// Unless this is valid, the step ends a value.
    std::future<std::string> reply;
    std::uint64_t node = 0;
    protocol::ValueRequest value;
    /// How many nodes must have settled it.
    std::size_t heirs = 0;
  };

  [[nodiscard]] std::optional<std::string> read(const protocol::ValueRequest& part);
  void end_step();

  StoreTable& table_;
  const std::uint64_t tenant_;
  control::Fleet& fleet_;
  std::deque<Step> steps_;
  /// The nodes that need no more of the value whose steps are ending.
  std::set<std::uint64_t> settled_;
};

}  // namespace farspan::node
