#pragma once

// What a trace records.

#include <atomic>
#include <string>

#include "client/trace/gauge.hpp"

namespace farspan::client::trace {

/// A request, a copy or a wait that has ended. What it points to outlives the trace's thread.
struct Span {
  const char* verb = "";
  /// If set, the node or the pager.
  const std::string* subject = nullptr;
  Clock::time_point from{};
  Clock::time_point to{};
  std::uint64_t bytes = 0;
  /// Null if it has succeeded.
  const char* trouble = nullptr;
  /// Of a wait. The others overlap, and so belong to no thread.
  int thread = 0;
};

/// A gauge, and what it is of. Texts are escaped for JSON.
struct Track {
  const char* kind = "";
  std::string name{};
  std::string transport{};
  Gauge gauge{};
};

/// All the streams, caches or mappings of one kind, region, budget and size of page or chunk.
struct Pager {
  /// Its gauge is of the waits.
  Track track{};
  std::uint64_t budget = 0;
  std::uint64_t unit_bytes = 0;
  std::atomic<std::uint64_t> fetched_bytes{0};
  /// Of those, the ones that the same cache or mapping had fetched before.
  std::atomic<std::uint64_t> refetched_bytes{0};
  std::atomic<std::uint64_t> evicted_bytes{0};
  /// The different pages that one of them has had.
  std::atomic<std::uint64_t> touched_bytes{0};
};

}  // namespace farspan::client::trace
