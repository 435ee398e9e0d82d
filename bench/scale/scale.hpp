#pragma once

#include <map>

#include "reliability/rig.hpp"

/// How costs grow, and what would cap a client on a large machine. docs/benchmarks.md has the
/// method.
namespace farspan::bench {

/// The usual amounts. Each is also measured at ten times as much.
struct Amounts {
  std::uint64_t region_bytes = 1_GiB;
  std::uint64_t regions = 1000;
  std::uint64_t clients = 100;
  unsigned turns = 3;
  Duration turn = std::chrono::seconds(1);
};

void measure_growth(const Amounts& amounts);
void measure_bottlenecks(const Amounts& amounts);

/// The processor time of this thread or of the process.
Duration processor_time(clockid_t clock = CLOCK_THREAD_CPUTIME_ID);

struct LockUse {
  std::uint64_t takings = 0;
  /// The holders' processor time, less what reading their clocks has added.
  Duration held{};
  unsigned threads = 0;
};

/// Watches every mutex of this program while `work` runs.
std::map<const void*, LockUse> watch_locks(const std::function<void()>& work);

}  // namespace farspan::bench
