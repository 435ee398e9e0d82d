#include "results.hpp"

#include <filesystem>
#include <set>
#include <span>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace farspan::nccl {
namespace {

using namespace topology;
using Names = std::span<const std::string_view>;

constexpr std::array<std::string_view, 2> kVariables{"NCCL_ALGO", "NCCL_PROTO"};
constexpr std::array<Names, 2> kValues{kAlgorithms, kProtocols};

std::optional<unsigned> index_among(Names names, std::string_view word) {
  for (unsigned index = 0; index < names.size(); ++index) {
    if (lowercase(names[index]) == lowercase(word)) return index;
  }
  return std::nullopt;
}

/// What the lines around a table say of its run.
struct Conditions {
  /// Of kVariables; empty if not shown.
  std::array<std::string, 2> values{};
  /// As NCCL counts them: machines that share NVLink are one.
  std::optional<unsigned> nodes{};
  bool was_tuned = false;
  bool has_failed = false;
};

/// Follows a file that may hold several runs. A command comes before its run's heading, and NCCL's
/// own lines after it.
class ConditionReader {
 public:
  explicit ConditionReader(const std::vector<Line>& lines)
      : next_(lines.begin()), end_(lines.end()) {}

  /// For each run in turn.
  Conditions of(const advice::Benchmark& run) {
    has_begun_ = false;
    for (; next_ != end_ && next_->number <= run.rows.back().line; ++next_) take(next_->text);
    if (!has_begun_) begin_run();
    Conditions conditions = std::exchange(current_, {});
    for (auto line = next_; line != end_ && !contains(line->text, "nThread"); ++line) {
      if (contains(line->text, "Avg bus bandwidth")) break;
      if (contains(line->text, "Test NCCL failure") || contains(line->text, "Test CUDA failure"))
        conditions.has_failed = true;
    }
    return conditions;
  }

 private:
  void begin_run() {
    for (std::size_t i = 0; i < kVariables.size(); ++i) {
      if (current_.values[i].empty())
        current_.values[i] = assigned_[i].empty() ? exported_[i] : assigned_[i];
    }
    assigned_ = {};
    has_begun_ = true;
  }

  void take(std::string_view text) {
    if (contains(text, "nThread")) {
      current_ = {};
      return begin_run();
    }
    if (!contains(text, "NCCL")) return;
    if (const auto nodes = number_after(text, " nNodes ")) current_.nodes = nodes;
    if (contains(text, "farspan tuner:")) current_.was_tuned = true;
    const std::vector<std::string_view> words = split_words(text);
    const auto has = [&](auto word) { return std::count(words.begin(), words.end(), word) > 0; };
    for (std::size_t i = 0; i < kVariables.size(); ++i) {
      const auto rest = after(text, kVariables[i]);
      if (!rest) continue;
      const auto parts = split_words(*rest, " \t\"'=");
      if (parts.size() > 4 && parts[0] == "set" && parts[2] == "environment") {
        current_.values[i] = parts[4];
      } else if (has("unset")) {
        exported_[i].clear();
      } else if (rest->starts_with('=') && !rest->starts_with("= ") && !parts.empty() &&
                 !parts[0].starts_with('$')) {
        (has("export") ? exported_ : assigned_)[i] = parts[0];
      }
    }
  }

  std::vector<Line>::const_iterator next_;
  const std::vector<Line>::const_iterator end_;
  std::array<std::string, 2> exported_;
  std::array<std::string, 2> assigned_;
  Conditions current_;
  bool has_begun_ = false;
};

/// Each value that the file's name has as a word, or as two words like "nvls_tree".
std::string value_in_name(const std::string& path, Names names) {
  const std::string name = std::filesystem::path(path).filename();
  const auto words = split_words(name, " ._-+,=@()[]");
  std::vector<std::string> found;
  for (std::size_t at = 0; at < words.size(); ++at) {
    std::string word(words[at]);
    if (at + 1 < words.size() && index_among(names, word + std::string(words[at + 1])))
      word += words[++at];
    if (const auto index = index_among(names, word)) add_once(found, std::string(names[*index]));
  }
  return join(found, ",");
}

Method method_of(const std::string& path, const Conditions& conditions) {
  const bool is_shown = !conditions.values[0].empty() || !conditions.values[1].empty();
  const auto read = [&](std::size_t i) -> std::optional<unsigned> {
    const std::string value = is_shown ? conditions.values[i] : value_in_name(path, kValues[i]);
    if (value.empty()) return std::nullopt;
    if (const auto index = index_among(kValues[i], value)) return index;
    fail(ErrorCode::invalid_argument, "its {} is {}, which is not one of {}", kVariables[i],
         quote(value), join({kValues[i].begin(), kValues[i].end()}));
  };
  return {read(0), read(1)};
}

/// Throws with the reason if it is of no use.
Run to_run(const std::string& path, advice::Benchmark& run, const Conditions& conditions) {
  const auto require = [](bool holds, std::string_view reason) {
    if (!holds) fail(ErrorCode::invalid_argument, "{}", reason);
  };
  const auto collective = index_among(kTunedCollectives, run.result.collective);
  require(!run.is_on_host(), "it ran on host buffers, without NCCL");
  require(collective.has_value(), "NCCL asks no tuner about " + run.result.collective);
  require(run.wrong.empty(), "it gave wrong values");
  require(run.broken_line == 0 && !conditions.has_failed, "it failed or is cut off");
  require(run.result.ranks && run.result.hosts, "it does not list all of its ranks");
  require(run.first_ranks == 1 && !run.is_split, "its ranks were not of one communicator");
  require(!conditions.was_tuned, "it was made with this tuner loaded");
  std::erase_if(run.rows, [](auto& row) { return row.bytes <= 0 || row.microseconds <= 0; });
  require(!run.rows.empty(), "it has no times");
  return {run.place,
          *collective,
          *run.result.ranks,
          conditions.nodes.value_or(*run.result.hosts),
          method_of(path, conditions),
          std::move(run.rows)};
}

void read_runs(const InputFile& file, Results& results) {
  const std::string text = decode(file);
  const std::vector<Line> lines = split_lines(file.name, text);
  std::vector<advice::Benchmark> runs = advice::read_benchmarks(file.name, lines);
  std::erase_if(runs, [](const advice::Benchmark& run) { return run.rows.empty(); });
  if (runs.empty()) refuse(file.name, 0, "it has no table of nccl-tests");
  ConditionReader conditions(lines);
  for (advice::Benchmark& run : runs) {
    try {
      results.runs.push_back(to_run(file.name, run, conditions.of(run)));
    } catch (const Error& error) {
      results.refusals.push_back(run.place + ": " + error.what());
    }
  }
}

std::set<std::string> files_at(const std::string& path) {
  namespace fs = std::filesystem;
  std::set<std::string> files;
  try {
    if (!fs::is_directory(path)) return {path};
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      const bool is_hidden = entry.path().filename().string().starts_with('.');
      // A link to nowhere is kept, and then cannot be opened.
      if (!is_hidden && (entry.is_regular_file() || !entry.exists())) files.insert(entry.path());
    }
  } catch (const fs::filesystem_error& error) {
    refuse(path, 0, "cannot list it: {}", error.code().message());
  }
  if (files.empty()) refuse(path, 0, "this folder has no files");
  return files;
}

}  // namespace

std::string to_string(const Method& method) {
  std::vector<std::string> words;
  if (method.algorithm) words.emplace_back(kAlgorithms[*method.algorithm]);
  if (method.protocol) words.emplace_back(kProtocols[*method.protocol]);
  return words.empty() ? "NCCL's default" : join(words, "/");
}

Results read_results(std::string_view paths) {
  Results results;
  for (const std::string& path : split_list(paths)) {
    if (path.empty()) continue;
    // Standard input is the job's own.
    for (const std::string& name : files_at(path == "-" ? "./-" : path)) {
      const InputFile file = read_input(name);
      try {
        read_runs(file, results);
      } catch (const Error& error) {
        results.refusals.emplace_back(error.what());
      }
    }
  }
  return results;
}

}  // namespace farspan::nccl
