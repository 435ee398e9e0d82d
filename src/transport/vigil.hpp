#pragma once

#include "transport/link.hpp"
#include "transport/pace.hpp"

namespace farspan::transport {

/// Tells a socket link's exchanges when their node is slow or silent.
class Vigil {
 public:
  /// What it asks of the link.
  class Ward {
   public:
    /// `visit` may submit and withdraw.
    virtual void for_each_exchange(const std::function<void(Exchange&)>& visit) = 0;
    /// The requests that have been sent, and not answered.
    [[nodiscard]] virtual std::size_t unanswered() const = 0;
    /// `length` is how long it has lasted.
    [[nodiscard]] virtual Error describe_silence(Duration length) const = 0;
    virtual void ping() = 0;

   protected:
    ~Ward() = default;
  };

  /// `options` must outlive it.
  Vigil(Loop& loop, const LinkOptions& options, Ward& ward)
      : options_(options),
        ward_(ward),
        watchdog_(loop, [this] { check_silence(); }),
        alerter_(loop, [this] { check_alerts(); }) {}

  /// `was_idle` says that the node had nothing to answer before.
  void watch(const Exchange& exchange, bool was_idle);
  void forget(const Exchange& exchange) { awaited_blocks_ -= exchange.header.blocks; }

  void note_input() { heard_at_ = Clock::now(); }
  void note_reply() {
    pace_.note_reply(heard_at_);
    if (late_replies_ != 0) --late_replies_;
  }
  void note_disconnect() { late_replies_ = 0; }
  /// Brings LinkOptions::silent_since up to date.
  void publish() const {
    if (options_.silent_since == nullptr) return;
    options_.silent_since->store(awaited_blocks_ == 0 ? Clock::time_point::max() : heard_at_,
                                 std::memory_order_relaxed);
  }

  [[nodiscard]] Clock::time_point heard_at() const { return heard_at_; }
  [[nodiscard]] bool has_late_replies() const { return late_replies_ != 0; }

 private:
  [[nodiscard]] Clock::time_point expiry(const Exchange& exchange) const;
  [[nodiscard]] Clock::time_point due(const Exchange& exchange) const;
  void alert_by(Clock::time_point time);
  void check_alerts();
  void check_silence();

  const LinkOptions& options_;
  Ward& ward_;
  Loop::Timer watchdog_;
  Clock::time_point heard_at_;
  std::size_t awaited_blocks_ = 0;

  Pace pace_{options_.slow_after};
  Loop::Timer alerter_;
  Clock::time_point alert_at_ = Clock::time_point::max();
  bool has_given_grace_ = false;
  std::size_t late_replies_ = 0;
};

}  // namespace farspan::transport
