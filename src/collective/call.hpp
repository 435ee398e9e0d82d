#pragma once

#include "client/completion.hpp"
#include "collective/request.hpp"

namespace farspan::collective {

/// One call of a group, from its start to its end.
class Call final : public client::Completion {
 public:
  Call(Order own_order, const CallOptions& options)
      : Completion(nullptr, 0),
        order(std::move(own_order)),
        deadline(options.deadline.time()),
        is_in_background(options.background) {}

  /// Whether it was done by `limit`. Any thread.
  bool wait_until(transport::Loop& loop, Clock::time_point limit) {
    return await(loop, !is_in_background, limit);
  }
  /// Once it is done.
  void check() const {
    if (error_) throw Error(*error_);
  }
  /// On the loop.
  void finish(const Error* error) {
    if (error != nullptr) error_ = *error;
    complete(std::unique_lock(mutex_));
  }

  /// The loop's, once the call has been started.
  Order order;
  const std::optional<Clock::time_point> deadline;
  const bool is_in_background;
  /// Set while the only thread that makes calls does nothing but wait for this one.
  std::atomic<bool> is_blocking{false};
  /// For work that has been agreed on, and that a GPU does: whether it has finished. It may throw.
  std::function<bool()> has_finished;

 private:
  std::optional<Error> error_;
};

}  // namespace farspan::collective
