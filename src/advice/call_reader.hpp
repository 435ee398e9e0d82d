#pragma once

#include <string>
#include <vector>

#include "advice/call_format.hpp"
#include "farspan/topology.hpp"

namespace farspan::advice {

/// One of the NCCL profiler's files.
struct CallLog {
  std::string file{};
  CallHeader header{};
  /// The latest, oldest first and without gaps.
  std::vector<CallRecord> calls{};

  [[nodiscard]] bool has_every_call() const { return calls.size() == header.records; }
  /// By its own machine's clock.
  [[nodiscard]] std::int64_t seen_unix_ms() const { return header.began_unix_ms + header.clock_ms; }
  [[nodiscard]] std::int64_t active_unix_ms() const {
    return header.began_unix_ms + header.active_ms;
  }
};

/// All of the profiler's files below `folder`, as one input. Refuses a folder that has none.
InputFile pack_call_logs(const std::string& folder);

/// Adds what `file` holds and returns true, if it is the profiler's or from `pack_call_logs`.
/// Refuses one that is cut off, damaged or of another version.
bool read_call_logs(const InputFile& file, std::vector<CallLog>& logs);

}  // namespace farspan::advice
