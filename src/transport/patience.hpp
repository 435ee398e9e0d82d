#pragma once

#include "base/fail.hpp"
#include "base/retry.hpp"

namespace farspan::transport {

/// A node that was started together with its first caller may not listen yet. So while `greet`
/// throws `unavailable` this calls it again, for two seconds or `limit`, whichever is less.
template <class Greet>
auto allowing_for_start(Duration limit, Greet greet) {
  try {
    return while_unavailable(std::min<Duration>(limit, 2s), greet);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    fail(error.code(), "{}; does `farspan serve` run there, and --listen on that address?",
         error.what());
  }
}

}  // namespace farspan::transport
