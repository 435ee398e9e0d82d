#include "advice/trace_reader.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "topology/paste.hpp"

namespace farspan::advice {
namespace {

constexpr std::size_t kMostRecordBytes = 4096;
constexpr std::size_t kMostRecordDepth = 8;
constexpr std::size_t kMostTotals = 8192;
/// Beyond any real figure, and small enough for sizes and durations to be made of it.
constexpr double kLargestFigure = 1e18;
constexpr double kLargestMicros = 1e15;

/// The fields of a record's "args". A missing one is 0 or empty.
class TraceFields {
 public:
  explicit TraceFields(const nlohmann::json& args) : args_(args) {}

  [[nodiscard]] bool are_valid() const { return are_valid_; }

  double number(const char* name, double most = kLargestFigure) {
    const auto field = args_.find(name);
    if (field == args_.end()) return 0;
    const double value = field->is_number() ? field->get<double>() : -1;
    if (value >= 0 && value <= most) return value;
    are_valid_ = false;
    return 0;
  }

  double seconds(const char* name) { return number(name, kLargestMicros) / 1e6; }

  std::string text(const char* name) {
    const auto field = args_.find(name);
    if (field == args_.end()) return {};
    are_valid_ &= field->is_string();
    const std::string raw = field->is_string() ? field->get<std::string>() : "";
    // Names are printable already, unless the file is not ours.
    std::string bare = raw;
    std::erase(bare, '\\');
    return printable(bare) == bare ? raw : printable(raw);
  }

 private:
  const nlohmann::json& args_;
  bool are_valid_ = true;
};

TraceTotals totals_in(TraceFields& fields) {
  return {.of = fields.text("of"),
          .subject = fields.text("subject"),
          .transport = fields.text("transport"),
          .count = fields.number("count"),
          .bytes = fields.number("bytes"),
          .busy = fields.seconds("busy_us"),
          .summed = fields.number("summed_us") / 1e6,
          .byte_seconds = fields.number("byte_seconds"),
          .deep = fields.seconds("deep_us"),
          .least = fields.seconds("least_us"),
          .from = fields.seconds("from_us"),
          .to = fields.seconds("to_us"),
          .budget = fields.number("budget", 2e19),
          .unit_bytes = fields.number("unit_bytes"),
          .fetched_bytes = fields.number("fetched_bytes"),
          .refetched_bytes = fields.number("refetched_bytes"),
          .evicted_bytes = fields.number("evicted_bytes"),
          .touched_bytes = fields.number("touched_bytes")};
}

}  // namespace

std::optional<std::size_t> find_trace(std::string_view head) {
  head = head.substr(0, kTraceHeadBytes);
  const std::size_t mark = head.find(R"("farspan_trace")");
  if (mark == std::string_view::npos) return std::nullopt;
  const std::size_t list = head.rfind('[', mark);
  return list == std::string_view::npos ? 0 : list;
}

void TraceReader::take(std::string_view text) {
  for (const char byte : text) {
    const bool starts_line = std::exchange(is_at_line_start_, byte == '\n');
    if (starts_line) is_skipping_ = false;
    // No string has a line break, and whoever indents a record indents what is within it.
    if (depth_ != 0 && starts_line && (is_in_string_ || byte == '{')) {
      skip_record();
      is_skipping_ = false;
    }
    if (is_skipping_ || (depth_ == 0 && byte != '{')) continue;
    record_ += byte;
    if (is_in_string_) {
      is_in_string_ = is_escaped_ || byte != '"';
      is_escaped_ = !is_escaped_ && byte == '\\';
    } else if (byte == '"') {
      is_in_string_ = true;
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if ((byte == '}' || byte == ']') && --depth_ == 0) {
      end_record();
    }
    if (record_.size() > kMostRecordBytes || depth_ > kMostRecordDepth) skip_record();
  }
}

void TraceReader::skip_record() {
  ++state_.damaged;
  record_.clear();
  depth_ = 0;
  is_in_string_ = is_escaped_ = false;
  is_skipping_ = true;
}

void TraceReader::end_record() {
  if (topology::contains(record_, R"("farspan_)")) read_record();
  record_.clear();
}

void TraceReader::read_record() {
  const auto json = nlohmann::json::parse(record_, nullptr, false);
  if (!json.is_object() || !json.contains("name") || !json.contains("args")) {
    ++state_.damaged;
    return;
  }
  const nlohmann::json& name = json["name"];
  const nlohmann::json& args = json["args"];
  TraceFields fields(args);
  if (name == "farspan_trace") {
    if (std::exchange(has_head_, true))
      topology::refuse(file_, 0, "it has several traces, one after another; give each as a file");
    if (fields.number("version") != 1)
      topology::refuse(file_, 0, "its version is not 1; read it with the Farspan that wrote it");
  } else if (name == "farspan_state") {
    state_.dropped = fields.number("dropped");
    state_.damaged += fields.number("damaged");
    state_.has_ended = args.contains("has_ended") && args["has_ended"] == true;
  } else if (name == "farspan_totals") {
    const double id = fields.number("id");
    TraceTotals totals = totals_in(fields);
    const bool has_room = latest_.size() < kMostTotals || latest_.contains(id);
    if (fields.are_valid() && args.contains("id") && !totals.of.empty() && has_room) {
      latest_[id] = {json.dump(), std::move(totals)};
    } else {
      ++state_.damaged;
    }
  }
}

Trace TraceReader::trace() const {
  Trace trace = state_;
  for (const auto& [id, latest] : latest_) trace.totals.push_back(latest.totals);
  return trace;
}

std::string TraceReader::condensed() const {
  std::string text = R"([{"name":"farspan_trace","args":{"version":1}},)";
  for (const auto& [id, latest] : latest_) text += '\n' + latest.record + ',';
  return text + fmt::format(R"({{"name":"farspan_state","args":{{"dropped":{:.0f},)"
                            R"("damaged":{:.0f},"has_ended":{}}}}}])",
                            state_.dropped, state_.damaged, state_.has_ended);
}

}  // namespace farspan::advice
