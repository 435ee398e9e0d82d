#include "client/trace/lines.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>
#include <utility>

#include "base/text.hpp"

namespace farspan::client::trace {
namespace {

/// In microseconds, with no rounding.
std::string micros(Duration time) {
  const auto nanos = std::chrono::nanoseconds(time).count();
  return fmt::format("{}.{:03}", nanos / 1000, nanos % 1000);
}

std::string micros(Clock::time_point time) { return micros(time.time_since_epoch()); }

std::string fields_of(const Gauge::Totals& totals) {
  return fmt::format(R"("count":{},"bytes":{},"busy_us":{},"summed_us":{},"byte_seconds":{:.3f},)"
                     R"("deep_us":{},"least_us":{},"from_us":{},"to_us":{})",
                     totals.count, totals.bytes, micros(totals.busy), micros(totals.summed),
                     totals.byte_seconds, micros(totals.deep), micros(totals.least),
                     micros(totals.from), micros(totals.to));
}

}  // namespace

std::string escape(std::string_view text) {
  const std::string valid = is_utf8(text) ? std::string(text) : printable(text);
  std::string escaped;
  for (const char byte : valid) {
    if (static_cast<unsigned char>(byte) < 0x20) {
      escaped += fmt::format("\\u{:04x}", static_cast<unsigned>(byte));
      continue;
    }
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

Lines::Lines() : process_(getpid()) {}

void Lines::add_head() {
  fmt::format_to(std::back_inserter(text),
                 R"([{{"name":"farspan_trace","ph":"M","pid":{0},"args":{{"version":1}}}},)"
                 "\n"
                 R"({{"name":"process_name","ph":"M","pid":{0},"args":{{"name":"{1}"}}}},)"
                 "\n",
                 process_, escape(program_invocation_short_name));
}

void Lines::add_span(const Span& span) {
  const auto out = std::back_inserter(text);
  const std::string head =
      fmt::format(R"({{"name":"{}{}{}","cat":"farspan","pid":{},"tid":{})", span.verb,
                  span.subject != nullptr ? " " : "",
                  span.subject != nullptr ? std::string_view(*span.subject) : std::string_view(),
                  process_, span.thread != 0 ? span.thread : process_);
  if (span.thread != 0) {
    fmt::format_to(out, "{},\"ph\":\"X\",\"ts\":{},\"dur\":{}}},\n", head, micros(span.from),
                   micros(span.to - span.from));
    return;
  }
  fmt::format_to(out, R"({},"ph":"b","id2":{{"local":"{}"}},"ts":{},"args":{{"bytes":{})", head,
                 ++spans_, micros(span.from), span.bytes);
  if (span.trouble != nullptr) fmt::format_to(out, R"(,"outcome":"{}")", span.trouble);
  fmt::format_to(out, "}}}},\n{},\"ph\":\"e\",\"id2\":{{\"local\":\"{}\"}},\"ts\":{}}},\n", head,
                 spans_, micros(span.to));
}

bool Lines::add_fields(std::size_t id, const Track& track, std::string fields) {
  if (id >= latest_.size()) latest_.resize(id + 1);
  if (fields == latest_[id]) return false;
  fmt::format_to(std::back_inserter(text),
                 R"({{"name":"farspan_totals","ph":"M","pid":{},"args":{{"id":{},"of":"{}",)"
                 R"("subject":"{}",{}}}}},)"
                 "\n",
                 process_, id, track.kind, track.name, fields);
  latest_[id] = std::move(fields);
  return true;
}

void Lines::add_counter(const Track& track, std::string_view fields) {
  fmt::format_to(std::back_inserter(text),
                 R"({{"name":"{}{}{}","ph":"C","pid":{},"ts":{},"args":{{{}}}}},)"
                 "\n",
                 track.kind, track.name.empty() ? "" : " ", track.name, process_,
                 micros(Clock::now()), fields);
}

void Lines::add_totals(std::size_t id, Track& track) {
  const Gauge::Totals totals = track.gauge.read();
  if (totals.count == 0) return;
  std::string fields = fields_of(totals);
  if (!track.transport.empty()) fields += fmt::format(R"(,"transport":"{}")", track.transport);
  if (add_fields(id, track, std::move(fields)) && totals.bytes + totals.open_bytes != 0) {
    add_counter(track, fmt::format(R"("bytes_in_flight":{},"bytes_moved":{})", totals.open_bytes,
                                   totals.bytes));
  }
}

void Lines::add_totals(std::size_t id, Pager& pager) {
  const std::string traffic = fmt::format(
      R"("fetched_bytes":{},"refetched_bytes":{},"evicted_bytes":{})", pager.fetched_bytes.load(),
      pager.refetched_bytes.load(), pager.evicted_bytes.load());
  std::string fields = fmt::format(R"({},"budget":{},"unit_bytes":{},"touched_bytes":{},{})",
                                   fields_of(pager.track.gauge.read()), pager.budget,
                                   pager.unit_bytes, pager.touched_bytes.load(), traffic);
  if (add_fields(id, pager.track, std::move(fields)) && pager.fetched_bytes != 0)
    add_counter(pager.track, traffic);
}

void Lines::add_state(std::uint64_t dropped, bool is_end) {
  if (std::exchange(dropped_, dropped) == dropped && !is_end) return;
  fmt::format_to(std::back_inserter(text),
                 R"({{"name":"farspan_state","ph":"M","pid":{},"args":{{"dropped":{},)"
                 R"("has_ended":{}}}}}{})"
                 "\n",
                 process_, dropped, is_end, is_end ? "]" : ",");
}

}  // namespace farspan::client::trace
