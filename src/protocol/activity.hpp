#pragma once

#include "farspan/activity.hpp"
#include "protocol/records.hpp"

/// Asking a node for its counts.
namespace farspan::protocol {

struct ActivityRequest {
  bool wants_members = false;
  /// As in RegionRequest.
  std::uint64_t pool = 0;

  void fields(auto& field) {
    field("wants_members", wants_members);
    field("pool", pool);
  }
};

/// A node of the pool, as another last saw it in the catalog.
struct Sighting {
  NodeRef node{};
  bool up = false;

  void fields(auto& field) {
    field("node", node);
    field("up", up);
  }
};

struct ActivityReply {
  NodeActivity own{};
  std::vector<Sighting> members{};

  void fields(auto& field) {
    field("own", own);
    field("members", members);
  }
};

}  // namespace farspan::protocol
