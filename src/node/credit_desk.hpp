#pragma once

#include "transport/connection.hpp"

namespace farspan::node {

/// Answers one connection's requests for credit in one direction, each when its tenant's turn at
/// the link has come. On that connection's loop only.
class CreditDesk {
 public:
  CreditDesk(transport::Connection& connection, transport::Uplink::Way way,
             const transport::Sharer& sharer);

  /// One at a time.
  void on_request(transport::Connection& connection, const protocol::Header& request);

 private:
  enum class Turn { none, awaited, come };

  void try_answer();

  transport::Uplink& uplink_;
  const transport::Sharer& sharer_;
  const std::size_t bytes_;
  transport::Shares::Claim claim_;
  transport::Loop::Timer later_;
  std::optional<transport::Connection::Deferred> waiting_;
  Clock::time_point answer_by_;
  Turn turn_ = Turn::none;
};

}  // namespace farspan::node
