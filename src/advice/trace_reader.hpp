#pragma once

// Reads the totals of a client's trace. docs/tracing.md has the format.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace farspan::advice {

/// Of things that overlap in time. Times are in seconds, and every number is finite and at least 0.
struct TraceTotals {
  /// Such as "node", "waits" or "cache". These three are safe to print.
  std::string of{};
  std::string subject{};
  std::string transport{};
  double count = 0, bytes = 0;
  double busy = 0, summed = 0, byte_seconds = 0, deep = 0, least = 0, from = 0, to = 0;
  // Of streams, caches and mappings, whose other totals are of their waits.
  double budget = 0, unit_bytes = 0;
  double fetched_bytes = 0, refetched_bytes = 0, evicted_bytes = 0, touched_bytes = 0;
};

struct Trace {
  std::vector<TraceTotals> totals{};
  double dropped = 0;
  /// The records that could not be read.
  double damaged = 0;
  bool has_ended = false;
};

/// How much of a file `find_trace` looks at.
inline constexpr std::size_t kTraceHeadBytes = 4096;

/// Where the events begin, if this is the start of a trace.
[[nodiscard]] std::optional<std::size_t> find_trace(std::string_view head);

/// Takes a trace's events piece by piece, however they are laid out, and keeps only the latest
/// totals, in bounded memory. Throws invalid_argument for a version that it does not know, and for
/// several traces in one.
class TraceReader {
 public:
  explicit TraceReader(std::string file) : file_(std::move(file)) {}

  void take(std::string_view text);
  [[nodiscard]] Trace trace() const;
  /// A small trace that reads as what it has taken does.
  [[nodiscard]] std::string condensed() const;

 private:
  void end_record();
  void skip_record();
  void read_record();

  const std::string file_;
  std::string record_;
  std::size_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  /// After damage, until the line ends.
  bool is_skipping_ = false;
  bool is_at_line_start_ = false;

  bool has_head_ = false;
  struct Latest {
    std::string record;
    TraceTotals totals;
  };
  std::map<double, Latest> latest_;  // By id.
  Trace state_;
};

}  // namespace farspan::advice
