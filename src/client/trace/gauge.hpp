#pragma once

#include <cstdint>
#include <mutex>

#include "farspan/units.hpp"

namespace farspan::client::trace {

/// Totals of things that overlap in time, such as one node's requests. They stay exact however many
/// events a trace drops. Thread-safe.
class Gauge {
 public:
  struct Totals {
    /// Those that have begun, and the bytes of those that have succeeded.
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
    /// The time with any under way, and their times added up.
    Duration busy{};
    Duration summed{};
    /// The time with enough under way to keep a path busy.
    Duration deep{};
    /// The bytes under way, integrated over time.
    double byte_seconds = 0;
    /// The quickest that has succeeded, or zero.
    Duration least{};
    /// When the first began, and the last moment with any under way.
    Clock::time_point from{};
    Clock::time_point to{};
    std::uint64_t open = 0;
    std::uint64_t open_bytes = 0;
  };

  void enter(Clock::time_point now, std::uint64_t bytes);
  /// `bytes` is as for `enter`. `moved` is nothing unless it has succeeded.
  void leave(Clock::time_point since, Clock::time_point now, std::uint64_t bytes,
             std::optional<std::uint64_t> moved);
  /// Those under way count up to now.
  [[nodiscard]] Totals read();

 private:
  void advance(Clock::time_point now);

  std::mutex mutex_;
  Totals totals_;
};

}  // namespace farspan::client::trace
