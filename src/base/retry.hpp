#pragma once

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "base/units.hpp"
#include "farspan/error.hpp"

namespace farspan {

/// Calls `attempt` again while it throws `unavailable`, until `limit` has passed. `on_wait` is
/// given the first such error, unless there is no time for another attempt.
template <class Attempt>
auto while_unavailable(Duration limit, Attempt attempt,
                       std::function<void(const Error&)> on_wait = {}) {
  const Clock::time_point start = Clock::now();
  for (Duration pause = 5ms;; pause = std::min<Duration>(2 * pause, 250ms)) {
    try {
      return attempt();
    } catch (const Error& error) {
      const Duration left = limit - (Clock::now() - start);
      if (error.code() != ErrorCode::unavailable || left <= Duration::zero()) throw;
      if (on_wait) std::exchange(on_wait, nullptr)(error);
      std::this_thread::sleep_for(std::min(pause, left));
    }
  }
}

}  // namespace farspan
