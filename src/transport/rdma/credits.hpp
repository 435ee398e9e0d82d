#pragma once

#include "transport/link.hpp"

namespace farspan::transport::rdma {

/// What a link may move in one direction. A node cannot hold back a NIC, so where tenants share it,
/// the client asks first. All calls are made on the loop.
class Credits final : Exchange {
 public:
  /// `on_grant` is called when there may be credit again.
  Credits(Loop& loop, Link& socket, bool are_for_writes, std::function<void()> on_grant);

  /// Whether a transfer may start. It asks for more before they run out.
  [[nodiscard]] bool allow();
  void spend(std::size_t bytes);

 private:
  void on_reply(Reply& reply) override;
  void on_failure(const Error& error) override;
  void on_silence(const Error& /*error*/) override { patient_since.reset(); }

  Link& socket_;
  const std::function<void()> on_grant_;
  Loop::Timer overdue_;
  std::int64_t balance_ = 0;
  std::int64_t last_grant_ = 0;
  Clock::time_point free_until_{};
  std::optional<Clock::time_point> asked_at_;
};

}  // namespace farspan::transport::rdma
