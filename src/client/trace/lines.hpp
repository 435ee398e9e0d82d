#pragma once

#include <string_view>
#include <vector>

#include "client/trace/events.hpp"

namespace farspan::client::trace {

/// `text` as it may stand between the quotes of a JSON string, whatever bytes it has.
[[nodiscard]] std::string escape(std::string_view text);

/// Spells a trace in Chrome's JSON array format, an event a line; docs/tracing.md has the fields.
/// That format needs no end, so a trace can be opened wherever it stops. One thread at a time.
class Lines {
 public:
  Lines();

  void add_head();
  void add_span(const Span& span);
  /// These add nothing if the totals of this `id` are as they last were.
  void add_totals(std::size_t id, Track& track);
  void add_totals(std::size_t id, Pager& pager);
  /// The last line if it `is_end`.
  void add_state(std::uint64_t dropped, bool is_end);

  std::string text;

 private:
  /// Returns whether they have changed.
  bool add_fields(std::size_t id, const Track& track, std::string fields);
  void add_counter(const Track& track, std::string_view fields);

  const int process_;
  std::uint64_t spans_ = 0;
  std::uint64_t dropped_ = 0;
  std::vector<std::string> latest_;  // By id.
};

}  // namespace farspan::client::trace
