#pragma once

#include <list>

#include "transport/link.hpp"
#include "transport/rdma/gate.hpp"
#include "transport/rdma/memory.hpp"

namespace farspan::transport::rdma {

class Rail;
using Flights = std::list<Flight>;

/// An exchange on its way over RDMA. It is always in exactly one list.
struct Flight {
  /// Null once it has been withdrawn.
  Exchange* exchange = nullptr;
  Gate::Kind kind = Gate::Kind::demand;
  /// Of its blocks.
  std::size_t bytes = 0;
  /// How often a rail has failed under it.
  unsigned failures = 0;
  /// Registered memory from which the node got other bytes than were meant.
  const Registered* suspect = nullptr;
  /// What it is about to fail with.
  std::optional<Error> error;

  // While it is on a rail.
  Rail* rail = nullptr;
  /// The numbers of its work. A write has one, which is also its tag.
  std::uint64_t first_work = 0;
  std::uint64_t last_work = 0;
  /// A read's trailers, or a write's message.
  Bounce::Loan head;
  /// Its blocks, unless they are in registered memory or in the message.
  Bounce::Loan body;
  /// Whether the NIC touches the exchange's own memory.
  bool is_direct = false;

  Flights* home = nullptr;
  Flights::iterator self;

  [[nodiscard]] bool is_write() const { return kind == Gate::Kind::write; }
  void move_to(Flights& list, Flights::iterator before) {
    list.splice(before, *std::exchange(home, &list), self);
  }
  void move_to(Flights& list) { move_to(list, list.end()); }
};

}  // namespace farspan::transport::rdma
