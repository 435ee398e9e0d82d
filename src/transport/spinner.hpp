#pragma once

#include "farspan/units.hpp"

namespace farspan::transport {

/// Decides how long a thread polls before it sleeps. Waking a sleeping core costs more than a small
/// request does, so it polls whenever it has the core to itself. If it has not, as when the peer
/// needs this very core in order to answer, it stops for a while.
class Spinner {
 public:
  /// This thread's.
  static Spinner& own();

  /// Call after each poll that found nothing. Returns whether to poll again.
  bool goes_on(Clock::time_point idle_since, Duration spin);

 private:
  bool core_was_wanted(Clock::time_point before);

  Clock::time_point yielded_at_;
  Clock::time_point paused_until_;
  unsigned strikes_ = 0;
};

}  // namespace farspan::transport
