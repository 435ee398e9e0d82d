#include "nccl/fixture.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/cluster.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace farspan::test {
namespace {

std::filesystem::path make_scratch_folder() {
  std::string name = std::filesystem::temp_directory_path() / "farspan-nccl-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  return name;
}

void put_variable(const std::string& name, const std::string& value) {
  value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

std::string plugin_path(const std::string& kind) {
  return sibling_program("../lib/libnccl-" + kind + "-farspan.so");
}

std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string nccl_table(const std::map<std::size_t, double>& times, const TableOptions& options) {
  std::string text = fmt::format(
      "# Collective test starting: {}_perf\n# nThread 1 nGpus 1 minBytes 8\n# Using devices\n",
      options.collective);
  const int each = options.ranks / options.hosts;
  for (int rank = 0; rank < options.ranks; ++rank) {
    text += fmt::format("#  Rank {:2} Group  0 Pid {} on gpu-{} device {:2} {}\n", rank, 400 + rank,
                        rank / each, rank % each, options.device);
  }
  text += options.log;
  text += "#  size  count  type  redop  root  time algbw busbw #wrong  time algbw busbw #wrong\n";
  const std::string& name = options.collective;
  const int parts = name == "all_gather" || name == "reduce_scatter" ? options.ranks : 1;
  for (const auto& [bytes, time] : times) {
    const std::string half = fmt::format("{:.2f} 1.00 1.50 {}", time, options.wrong);
    text += fmt::format("{:12} {} float {} {} {} {}\n", bytes, bytes / 4 / parts,
                        name.find("reduce") == std::string::npos ? "none" : "sum",
                        name == "reduce" || name == "broadcast" ? 0 : -1, half, half);
  }
  return text + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1.5\n#\n";
}

PluginTest::PluginTest() : folder(make_scratch_folder()) {
  std::filesystem::create_directory(results);
  set("FARSPAN_NCCL_RESULTS", results);
  set("FARSPAN_NCCL_CALLS", calls);
  for (const char* name :
       {"FARSPAN_NCCL_HISTORY", "FARSPAN_NCCL_PATIENCE", "NCCL_ALGO", "NCCL_PROTO"})
    set(name, "");
}

PluginTest::~PluginTest() {
  for (const auto& [name, value] : former_) put_variable(name, value);
  std::filesystem::remove_all(folder);
}

void PluginTest::set(const std::string& name, const std::string& value) {
  const char* former = std::getenv(name.c_str());
  former_.try_emplace(name, former == nullptr ? "" : former);
  put_variable(name, value);
}

void PluginTest::write(const std::string& name, const std::string& text) const {
  std::ofstream(results / name) << text;
}

std::vector<std::filesystem::path> PluginTest::call_files() const {
  std::vector<std::filesystem::path> paths{std::filesystem::directory_iterator(calls), {}};
  std::sort(paths.begin(), paths.end());
  return paths;
}

Report PluginTest::doctor(const std::string& arguments) const {
  const std::string output = folder / "report";
  const std::string command =
      fmt::format("'{}' doctor --json {} >'{}' 2>&1", sibling_program("farspan"),
                  arguments.empty() ? "'" + calls.string() + "'" : arguments, output);
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  Report report{.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
                .text = contents_of(output)};
  if (report.status != 0 && report.status != 1) return report;
  const nlohmann::json diagnosis = nlohmann::json::parse(report.text);
  for (const auto& finding : diagnosis.at("findings")) {
    const std::string code = finding.at("code");
    if (finding.at("severity") != "info") report.problems.push_back(code);
    for (const char* part : {"cause", "evidence", "fix"})
      report.findings[code] += finding.at(part).get<std::string>() + '\n';
  }
  return report;
}

}  // namespace farspan::test
// NOLINTEND(concurrency-mt-unsafe)
