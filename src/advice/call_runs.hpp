#pragma once

// Sorts call logs into communicators and processes, and tells the latest run from earlier ones.

#include <map>

#include "advice/call_reader.hpp"

namespace farspan::advice {

using CallLogs = std::vector<const CallLog*>;

struct Communicator {
  /// By rank; at least one.
  std::map<unsigned, const CallLog*> logs{};
  /// Its processes were gone before the newest communicator began.
  bool is_earlier = false;
  /// A process had another with the same id at the same time, so the logs may be mixed up.
  bool is_ambiguous = false;

  [[nodiscard]] const CallHeader& header() const { return logs.begin()->second->header; }
};

/// It points into the logs, which must outlive it.
struct CallRuns {
  explicit CallRuns(const std::vector<CallLog>& logs);

  /// All logs of the process that wrote `log`.
  [[nodiscard]] const CallLogs& beside(const CallLog& log) const {
    return processes.at(log.header.process);
  }
  /// When that process was last known to live, and to call or finish anything.
  [[nodiscard]] std::int64_t seen_unix_ms(const CallLog& log) const;
  [[nodiscard]] std::int64_t active_unix_ms(const CallLog& log) const;

  std::vector<Communicator> communicators;
  std::map<std::uint64_t, CallLogs> processes;
};

}  // namespace farspan::advice
