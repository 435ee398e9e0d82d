#pragma once

#include <algorithm>
#include <thread>

#include "base/fail.hpp"
#include "farspan/units.hpp"

namespace farspan::transport {

/// A node that was started together with its first caller may not listen yet. So while `greet`
/// throws `unavailable` this calls it again, for two seconds or `limit`, whichever is less.
template <class Greet>
auto allowing_for_start(Duration limit, Greet greet) {
  using std::chrono::milliseconds;
  const Clock::time_point end = Clock::now() + std::min<Duration>(limit, milliseconds(2000));
  for (Duration pause = milliseconds(5);;
       pause = std::min<Duration>(2 * pause, milliseconds(250))) {
    try {
      return greet();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      if (Clock::now() + pause >= end) {
        fail(error.code(), "{}; does `farspan serve` run there, and --listen on that address?",
             error.what());
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace farspan::transport
