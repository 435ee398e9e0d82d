// The tables of nccl-tests. A row is found by its type of number, so prefixes do not matter.

#include "advice/benchmark_reader.hpp"

#include <array>
#include <set>
#include <utility>

#include "base/text.hpp"

namespace farspan::advice {
namespace {

using namespace topology;
using WordViews = std::vector<std::string_view>;

constexpr std::size_t kMaxRuns = 1000;
constexpr unsigned kMaxRanks = 1'000'000;

constexpr auto kElementBytes = std::to_array<std::pair<std::string_view, double>>({
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"half", 2},
    {"float", 4},
    {"double", 8},
    {"bfloat16", 2},
    {"f8e4m3", 1},
    {"f8e5m2", 1},
    {"fp8_e4m3", 1},
    {"fp8_e5m2", 1},
    {"char", 1},
});

/// Longer names first, as they contain shorter ones.
constexpr std::array kCollectives{"reduce_scatter", "all_reduce", "all_gather", "alltoallv",
                                  "alltoall",       "broadcast",  "hypercube",  "sendrecv",
                                  "scatter",        "gather",     "reduce"};

bool is_figure(std::string_view word) {
  return word == "N/A" || word == "inf" || word.ends_with("nan") || parse_real(word);
}

/// The columns before the measurements.
struct RowStart {
  double bytes = 0;
  /// The size over the bytes of `count` elements: 1, or the ranks.
  double parts = 0;
  bool reduces = false;
  std::size_t line = 0;
  /// What has come of the rest so far.
  std::vector<std::string> figures{};
};

void append_figures(RowStart& row, WordViews::const_iterator word, WordViews::const_iterator end) {
  for (; word != end && is_figure(*word); ++word) row.figures.emplace_back(*word);
  // Another process's line may follow the root with no space.
  if (word != end && row.figures.empty() && word->starts_with("-1")) row.figures.emplace_back("-1");
}

std::optional<RowStart> parse_row_start(const WordViews& words) {
  for (std::size_t at = 2; at < words.size(); ++at) {
    const auto* type = std::find_if(kElementBytes.begin(), kElementBytes.end(),
                                    [&](auto& entry) { return entry.first == words[at]; });
    if (type == kElementBytes.end()) continue;
    const auto bytes =
        parse_real(words[at - 2].substr(words[at - 2].find_last_not_of("0123456789") + 1));
    const auto count = parse_real(words[at - 1]);
    if (!bytes || !count) continue;
    RowStart row{*bytes, *count > 0 ? *bytes / (*count * type->second) : 0};
    if (++at < words.size() && !is_figure(words[at]))
      row.reduces = !words[at++].starts_with("none");
    append_figures(row, words.begin() + static_cast<std::ptrdiff_t>(at), words.end());
    return row;
  }
  return std::nullopt;
}

class BenchmarkReader {
 public:
  explicit BenchmarkReader(std::string_view file) : file_(file) {}

  void take(const Line& line) {
    if (contains(line.text, "NCCL INFO") && !contains(line.text, " sum ") &&
        !contains(line.text, " none "))
      return;
    const WordViews words = split_words(line.text, " \t|");
    if (auto row = parse_row_start(words)) {
      abandon_row();
      row->line = line.number;
      row_ = std::move(row);
      is_interrupted_ = contains(line.text, "NCCL");
      return finish_row(line);
    }
    if (row_ && !words.empty() &&
        std::count_if(words.begin(), words.end(), is_figure) >=
            std::max<std::ptrdiff_t>(std::ssize(words) - 1, 1)) {
      append_figures(*row_, std::find_if(words.begin(), words.end(), is_figure), words.end());
      return finish_row(line);
    }
    take_heading(line, words);
  }

  std::vector<Benchmark> finish() {
    close_run();
    return std::move(runs_);
  }

 private:
  /// What the rows show of the collective, when no line names it.
  struct Hints {
    std::string name{};
    bool reduces = false;
    bool has_root = false;
    bool is_divided = false;
    bool lacks_in_place = false;
    bool has_plain_rate = true;
  };

  void take_heading(const Line& line, const WordViews& words) {
    const auto has = [&](std::string_view word) {
      return std::count(words.begin(), words.end(), word) > 0;
    };
    if (contains(line.text, "_perf") && !contains(line.text, "concluded")) {
      for (const std::string name : kCollectives) {
        if (!contains(line.text, name + "_perf")) continue;
        next_name_ = name;
        break;
      }
    } else if (has("nThread")) {
      start_run();
      ++open_jobs_;
    } else if (has("Rank") && has("Pid") && has("device")) {
      take_rank(words);
    } else if (has("algbw") && has("busbw")) {
      start_run();
      has_root_column_ = has("root");
      const auto first = std::find(words.begin(), words.end(), "busbw");
      const auto second = std::find(first + 1, words.end(), "busbw");
      half_ = second == words.end() ? 4 : std::max<std::size_t>(second - first, 4);
    } else if (has("Avg") && has("bandwidth")) {
      const WordViews rest = split_words(after(line.text, "bandwidth").value_or(""), " \t:");
      if (!rest.empty()) run_.result.avg_busbw = parse_real(rest[0]);
      open_jobs_ -= open_jobs_ > 0 ? 1 : 0;
      has_ended_ = open_jobs_ == 0;
    } else if (has("bounds") && has("FAILED") && run_.wrong.empty()) {
      run_.wrong = cite(file_, line, "Out");
    }
  }

  /// Jobs that run side by side print their headings among each other's rows.
  void start_run() {
    if (run_.result.rows > 0 && (has_ended_ || open_jobs_ <= 1)) close_run();
  }

  void take_rank(const WordViews& words) {
    const auto word_after = [&](std::string_view key) {
      const auto at = std::find(words.begin(), words.end(), key);
      return at == words.end() || at + 1 == words.end() ? words.end() : at + 1;
    };
    const auto number = [&](auto at) {
      return at == words.end() ? std::nullopt : parse_unsigned(*at);
    };
    const auto rank = number(word_after("Rank"));
    const auto ordinal = word_after("device");
    if (!rank || *rank >= kMaxRanks || !number(ordinal) || word_after("on") == words.end()) return;
    start_run();
    RankDevice device{std::string(*word_after("on")), *number(ordinal)};
    if (ordinal + 1 != words.end()) {
      // "[0x3b]" or "[0000:3b:00]".
      const WordViews fields = split_words(ordinal[1], "[:]");
      if (!fields.empty()) device.bus = parse_unsigned(fields[fields.size() == 3 ? 1 : 0], 16);
      device.name = join({ordinal + 2, words.end()}, " ");
    }
    hosts_.insert(device.host);
    run_.is_split = run_.is_split || number(word_after("Group")).value_or(0) != 0;
    run_.first_ranks += *rank == 0 ? 1 : 0;
    run_.ranks[*rank] = std::move(device);
  }

  void finish_row(const Line& line) {
    const std::vector<std::string>& figures = row_->figures;
    const bool has_root = has_root_column_.value_or(figures.size() > 2 * half_ ||
                                                    (!figures.empty() && figures[0] == "-1"));
    const std::size_t first = has_root ? 1 : 0;
    if (figures.size() < first + 2 * half_) return;
    if (has_ended_) close_run();
    const auto figure = [&](std::size_t half, std::size_t column) {
      return parse_real(figures[first + half * half_ + column]).value_or(0);
    };
    if (run_.result.rows++ == 0) {
      run_.place = fmt::format("{}, line {}", printable(file_), row_->line);
      hints_.name = std::exchange(next_name_, "");
    }
    run_.result.peak_busbw = std::max({run_.result.peak_busbw, figure(0, 2), figure(1, 2)});
    run_.largest_bytes = std::max(run_.largest_bytes, row_->bytes);
    const bool is_timed = figure(0, 0) > 0 && figure(1, 0) > 0;
    run_.rows.push_back(
        {row_->line, row_->bytes, is_timed ? figure(0, 0) / 2 + figure(1, 0) / 2 : 0});
    for (const std::size_t half : {0, 1}) {
      // Old versions have the largest error there, as "2e-07", and judge it in their last lines.
      const bool is_count = !contains(figures[first + half * half_ + 3], "e");
      if (is_count && figure(half, 3) > 0 && run_.wrong.empty()) run_.wrong = cite(file_, line);
    }
    hints_.reduces = row_->reduces;
    hints_.has_root = has_root && figures[0] != "-1";
    hints_.is_divided = hints_.is_divided || row_->parts > 1.5;
    hints_.lacks_in_place = figures[first + 3] != "N/A" && figures[first + half_ + 3] == "N/A";
    hints_.has_plain_rate = hints_.has_plain_rate && figure(0, 1) == figure(0, 2);
    row_.reset();
  }

  /// A row that NCCL's lines tore apart is passed over.
  void abandon_row() {
    if (row_ && !is_interrupted_ && run_.broken_line == 0) run_.broken_line = row_->line;
    row_.reset();
  }

  [[nodiscard]] std::string collective() const {
    // Prose may name another. Those that only move data name an operator in some versions.
    const bool moves = hints_.name == "sendrecv" || hints_.name.starts_with("alltoall");
    if (moves || (!hints_.name.empty() && contains(hints_.name, "reduce") == hints_.reduces))
      return hints_.name;
    if (hints_.lacks_in_place)
      return hints_.is_divided ? "alltoall" : hints_.has_plain_rate ? "sendrecv" : "unknown";
    if (hints_.reduces)
      return hints_.has_root ? "reduce" : hints_.is_divided ? "reduce_scatter" : "all_reduce";
    // Gather and scatter look alike.
    if (hints_.has_root) return hints_.is_divided ? "unknown" : "broadcast";
    return "all_gather";
  }

  void close_run() {
    const bool keeps_row = row_ && has_ended_;  // It is the next run's first.
    if (!keeps_row) abandon_row();
    if (run_.result.rows > 0 || run_.broken_line != 0) {
      if (runs_.size() == kMaxRuns)
        refuse(file_, 0, "it holds more than {} runs; give a part of it", kMaxRuns);
      run_.result.collective = collective();
      if (!run_.ranks.empty()) run_.result.ranks = run_.ranks.rbegin()->first + 1;
      if (run_.result.ranks == run_.ranks.size()) run_.result.hosts = hosts_.size();
      runs_.push_back(std::move(run_));
    }
    run_ = {};
    hints_ = {};
    hosts_.clear();
    open_jobs_ = 0;
    has_ended_ = false;
  }

  const std::string_view file_;
  std::vector<Benchmark> runs_;
  std::string next_name_;
  std::optional<bool> has_root_column_;
  std::size_t half_ = 4;  // The columns for out of place, and again for in place.

  Benchmark run_;
  Hints hints_;
  std::set<std::string> hosts_;
  unsigned open_jobs_ = 0;
  bool has_ended_ = false;
  std::optional<RowStart> row_;
  bool is_interrupted_ = false;
};

}  // namespace

std::vector<Benchmark> read_benchmarks(std::string_view file, const std::vector<Line>& lines) {
  BenchmarkReader reader(file);
  for (const Line& line : lines) reader.take(line);
  return reader.finish();
}

std::string cite(std::string_view file, const Line& line, std::string_view start) {
  const std::size_t at = line.text.find(start);
  const WordViews words = split_words(line.text.substr(at == std::string_view::npos ? 0 : at, 200));
  return fmt::format("{}, line {}: \"{}\"", printable(file), line.number,
                     printable(join({words.begin(), words.end()}, " ")));
}

}  // namespace farspan::advice
