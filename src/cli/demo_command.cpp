#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "tools/demo/demo.hpp"

namespace farspan::cli {
namespace {

/// A line for each step, and a bar below it while it lasts.
class Narrator final : public demo::Observer {
 public:
  void begin(const std::string& step, std::uint64_t total, Unit unit) override {
    progress_.reset();
    note(step + "...");
    progress_.emplace("  " + step, total,
                      unit == Unit::bytes ? Progress::Unit::bytes : Progress::Unit::other);
  }

  void advance(std::uint64_t done) override { progress_->set(done); }

 private:
  std::optional<Progress> progress_;
};

Json to_json(const demo::Options& options, const demo::Report& report) {
  const demo::Summary& summary = report.summary;
  Json passes = Json::array();
  for (const demo::Pass& pass : report.passes) {
    passes.push_back({{"compute_seconds", to_seconds(pass.compute)},
                      {"transfer_seconds", to_seconds(pass.transfer)},
                      {"streamed_seconds", to_seconds(pass.streamed)},
                      {"waited_seconds", to_seconds(pass.waited)},
                      {"identical", pass.identical}});
  }
  Json nearest = Json::array();
  for (const demo::Neighbour neighbour : report.first_answer) {
    nearest.push_back({{"row", demo::row_of(neighbour)},
                       {"distance", std::sqrt(demo::squared_distance_of(neighbour))}});
  }
  Json loss;
  if (report.loss) {
    loss = {{"node", report.loss->node},
            {"streamed_seconds", to_seconds(report.loss->streamed)},
            {"identical", report.loss->identical}};
  }
  return {{"identical", report.identical()},
          {"speed_vs_local", summary.speed_vs_local},
          {"speed_vs_bound", summary.speed_vs_bound},
          {"compute_seconds", to_seconds(summary.compute)},
          {"transfer_seconds", to_seconds(summary.transfer)},
          {"streamed_seconds", to_seconds(summary.streamed)},
          {"waited_seconds", to_seconds(summary.waited)},
          {"data_bytes", report.shape.bytes()},
          {"budget_bytes", report.budget_bytes},
          {"chunk_bytes", report.chunk_bytes},
          {"peak_memory_bytes", report.peak_memory_bytes},
          {"file", options.file ? Json(*options.file) : Json()},
          {"tensor", report.tensor.empty() ? Json() : Json(report.tensor)},
          {"rows", report.shape.rows},
          {"columns", report.shape.columns},
          {"dtype", to_string(report.shape.element)},
          {"pool", report.pool},
          {"redundancy", report.redundancy.name()},
          {"killed", loss},
          {"transport", transports_used(report.paths)},
          {"paths", paths_json(report.paths)},
          {"device", report.device.name()},
          {"processor", report.processor},
          {"device_reason", report.device_reason},
          {"local_memory", report.local_memory.name()},
          {"compute_cpus", report.cpus.computation},
          {"transfer_cpus", report.cpus.transfer},
          {"queries", report.queries},
          {"queries_reason", report.queries_reason},
          {"neighbours", report.neighbours},
          {"first_query", {{"row", report.first_query_row}, {"nearest", nearest}}},
          {"passes", passes}};
}

std::string counted(std::uint64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string describe_setting(const demo::Options& options, const demo::Report& report) {
  const demo::Shape& shape = report.shape;
  std::string source = options.file ? printable(*options.file) : "generated";
  if (!report.tensor.empty()) source = fmt::format("{} of {}", quote(report.tensor), source);
  std::vector<std::vector<std::string>> rows{
      {"Data", fmt::format("{}: {} x {} {}, {}", format_size(shape.bytes()), shape.rows,
                           shape.columns, to_string(shape.element), source)},
      {"Search", fmt::format("the {} to each of {} ({})",
                             counted(report.neighbours, "row nearest", "rows nearest"),
                             counted(report.queries, "query", "queries"), report.queries_reason)},
      {"Device",
       fmt::format("{}, {} ({})", report.device.name(), report.processor, report.device_reason)},
      {"Pool", options.pool ? printable(report.pool) : "started on this machine for the demo"},
      {"Redundancy", report.redundancy.name()}};
  std::istringstream paths(format_paths(report.paths));
  for (std::string line; std::getline(paths, line);) rows.push_back({"Path", line});
  rows.push_back({"Memory", fmt::format("a budget of {} on {}; this process peaked at {} of RAM",
                                        format_size(report.budget_bytes), report.device.name(),
                                        format_size(report.peak_memory_bytes))});
  if (transports_used(report.paths).starts_with("shm") || report.pool == "embedded") {
    rows.push_back({"", "(that counts the nodes' memory that it shares)"});
  }
  const demo::CpuSplit& cpus = report.cpus;
  rows.push_back(
      {"CPUs", cpus.computation == cpus.transfer
                   ? "only one, which computation and transfer share"
                   : fmt::format("1 for computation, {} for transfer", cpus.transfer.size())});
  return format_table(rows);
}

std::string describe_result(const demo::Report& report) {
  const demo::Summary& summary = report.summary;
  const double gb_per_s =
      static_cast<double>(report.shape.bytes()) / to_seconds(summary.transfer) / 1e9;
  const std::string held = fmt::format("all {} in {} memory", format_size(report.shape.bytes()),
                                       report.local_memory.name());
  std::string text =
      fmt::format("Median of {}:\n", counted(report.passes.size(), "pass", "passes"));
  std::vector<std::vector<std::string>> rows{
      {"  search from local memory", format_duration(summary.compute), held},
      {"  search from far memory", format_duration(summary.streamed),
       fmt::format("{} of it spent waiting for data", format_duration(summary.waited))},
      {"  transfer alone", format_duration(summary.transfer),
       fmt::format("{:.2f} GB/s", gb_per_s)}};
  text += format_table(rows);
  if (report.loss) {
    text += fmt::format("One more search, during which node {} was killed: {}\n", report.loss->node,
                        format_duration(report.loss->streamed));
  }
  if (!report.identical()) {
    return text +
           "\nTHE ANSWERS DIFFER between far and local memory. Unless the file changed while "
           "it was read, this is a fault in Farspan or in the machine.\n";
  }
  return text + fmt::format(
                    "\nThe answers are identical{}.\n"
                    "Far memory ran at {:.0f}% of local speed, holding at most {} of the {}.\n"
                    "That is {:.0f}% of the bound set by {} alone.\n",
                    report.loss ? ", also with a node killed" : "", 100 * summary.speed_vs_local,
                    format_size(std::min(report.budget_bytes, report.shape.bytes())),
                    format_size(report.shape.bytes()), 100 * summary.speed_vs_bound,
                    summary.compute >= summary.transfer ? "computation" : "transfer");
}

struct DemoCommand {
  demo::Options options;
  std::optional<std::uint64_t> size;
  ClientSettings settings;
  bool json = false;

  int run() {
    if (size && options.file) {
      fail(ErrorCode::invalid_argument, "--size is for generated data; give it or FILE, not both");
    }
    options.size = size.value_or(options.size);
    settings.transport = settings.transport.value_or(Transport::tcp);
    options.connect = settings;
    // Without a pool, the demo brings its own port.
    if (settings.transport == Transport::dpdk && !options.pool) settings.transport = Transport::tcp;
    resolve(settings);  // Only to check them: the defaults depend on the CPUs left for transfer.

    const demo::Report report = [&] {
      Narrator narrator;
      return demo::run(options, narrator);
    }();
    if (json) {
      print_json(to_json(options, report));
    } else {
      note("");
      print(describe_setting(options, report) + "\n" + describe_result(report));
    }
    return report.identical() ? kFine : kFailed;
  }
};

/// An Assign that gives `target` a value by way of one of the `*_into` functions.
template <class T>
Assign given(std::optional<T>& target, Assign (*into)(T&)) {
  return [&target, into](std::string_view text) { into(target.emplace())(text); };
}

void add_options(Command& command, DemoCommand& state) {
  demo::Options& options = state.options;
  command.add({.name = "FILE",
               .help = "A .npy matrix, or a .safetensors file, whose largest 2-D tensor is taken; "
                       "float32, float16 or bfloat16",
               .assign = given(options.file, text_into)});
  command.add({.name = "--size",
               .placeholder = "SIZE",
               .help = "How much data to generate if there is no FILE",
               .fallback = "2GiB",
               .assign = given(state.size, size_into)});
  command.add({.name = "--budget",
               .placeholder = "SIZE",
               .help = "How much of the data the device may hold; by default one sixteenth",
               .assign = given(options.budget, size_into)});
  command.add({.name = "--queries",
               .placeholder = "N",
               .help = "How many vectors to search for; by default so many that computation takes "
                       "a little longer than transfer",
               .assign = given(options.queries, count_into)});
  command.add({.name = "--neighbours",
               .placeholder = "N",
               .help = "How many rows to find for each query",
               .fallback = std::to_string(options.neighbours),
               .assign = count_into(options.neighbours)});
  command.add({.name = "--passes",
               .placeholder = "N",
               .help = "How many times to measure; by default 3 to 15, more for less data",
               .assign = given(options.passes, count_into)});
  command.add({.name = "--device",
               .placeholder = "auto|host|cuda:N",
               .help = "Where to compute; auto takes cuda:0 if it is usable",
               .fallback = "auto",
               .assign = [&options](std::string_view text) {
                 options.device.reset();
                 if (lowercase(trim(text)) != "auto") options.device = Device(text);
               }});
  command.add({.name = "--pool",
               .placeholder = "URL",
               .help = "Use this pool instead of starting one; nothing is left in it",
               .assign = [&options](std::string_view text) {
                 options.pool = trim(text);
                 if (options.pool->empty()) fail(ErrorCode::invalid_argument, "it is empty");
               }});
  command.add({.name = "--redundancy",
               .placeholder = "none|2x|3x|K+R",
               .help = "How the matrix is kept; by default 2+1, or none with --pool or over DPDK",
               .assign = [&options](std::string_view text) { options.redundancy = text; }});
  command.add_json(state.json);
  command.add_settings(state.settings);
  // The demo shows the path between machines, whatever the environment prefers.
  for (Option& option : command.options) {
    if (option.name != "--transport") continue;
    option.fallback = "tcp";
    option.variable.clear();
  }
}

}  // namespace

void add_demo_command(Command& parent) {
  auto state = std::make_shared<DemoCommand>();
  Command& command =
      parent.add_command("demo", "Search a matrix in far memory, and compare with local memory");
  command.details =
      "Starts four nodes on this machine, loads a matrix into them, and finds the exact nearest "
      "neighbours of some of its rows while holding only a small part of it at a time. Then it "
      "compares the answers and the speed with the same search from local memory, and searches "
      "once more while it kills a node. The exit status is 1 if the answers differ.";
  command.examples = {"farspan demo", "farspan demo model.safetensors",
                      "farspan demo vectors.npy --budget 64MiB --queries 500 --json",
                      "farspan demo --size 16GiB --pool farspan://ram-1:7411"};
  add_options(command, *state);
  command.run = [state] { return state->run(); };
}

}  // namespace farspan::cli
