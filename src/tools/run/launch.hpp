#pragma once

#include <functional>
#include <string>

#include "farspan/pool.hpp"

namespace farspan::run {

struct Options {
  /// For each process.
  std::uint64_t budget = 0;
  /// Smaller allocations stay local.
  std::uint64_t threshold = 1_MiB;
  bool prefetch = true;
  /// Whether it says so if the budget is too small for the way that the program uses its memory.
  bool warns = true;
  CreateOptions placement{};
};

/// Summed over the program's processes, unless noted.
struct Report {
  /// As waitpid gives it.
  int wait_status = 0;
  /// Those that made a large allocation.
  std::uint64_t processes = 0;
  std::uint64_t allocations = 0;
  std::uint64_t faults = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  /// The most in one process.
  std::uint64_t peak_allocated_bytes = 0;
  std::uint64_t peak_resident_bytes = 0;
};

/// Throws, with the fix, unless a program could have its heap in this pool.
void check(Pool& pool, const Options& options);

/// Calls `become_program` in a child, whose environment has been prepared, and which exits with its
/// result if it returns. Meanwhile it passes signals on. The process must have no other thread.
Report launch(const Options& options, const std::function<int()>& become_program);

}  // namespace farspan::run
