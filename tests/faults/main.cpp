#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <random>

#include "base/log.hpp"
#include "faults/campaign.hpp"
#include "faults/history.hpp"
#include "faults/network.hpp"
#include "faults/run.hpp"
#include "faults/workers.hpp"

namespace farspan::faults {
namespace {

/// What ctest is told to take for a skipped test.
constexpr int kCannotRun = 77;

struct WorkerOptions {
  std::string board, pool;
  unsigned number = 0, region = 0;
};

/// The harness starts its workers by these commands. They are left out of the help.
CLI::App* add_worker(CLI::App& app, const std::string& role, WorkerOptions& options) {
  CLI::App* command = app.add_subcommand(role)->group("");
  command->add_option("--board", options.board)->required();
  command->add_option("--pool", options.pool)->required();
  command->add_option("--number", options.number);
  command->add_option("--region", options.region);
  return command;
}

int work(bool writes, const WorkerOptions& options) {
  log::set_level(log::Level::info);
  say(fmt::format("number {} starts as process {}", options.number, getpid()));
  const SharedBoard board(options.board);
  if (writes) {
    run_writer(*board, options.pool, options.region, options.number);
  } else {
    run_reader(*board, options.pool, options.number);
  }
  return 0;
}

int dispatch(int argc, char** argv) {
  RunOptions options{.seed = std::random_device()(),
                     .faults = 40,
                     .kinds = fault_names(),
                     .server = test::sibling_program("farspan"),
                     .logs = test::sibling_program("../fault-logs"),
                     .slowdown = FARSPAN_SLOWDOWN};
  WorkerOptions worker;
  bool is_inside = false;
  CLI::App app("Reads and writes a real pool while its parts fail, and checks every byte");
  app.add_option("--seed", options.seed, "Fixes the faults and their order; by default random");
  app.add_option("--faults", options.faults, "How many, at least")->capture_default_str();
  app.add_option("--only", options.kinds, "Kinds of fault, with commas; by default all")
      ->delimiter(',')
      ->check(CLI::IsMember(fault_names()));
  app.add_option("--server", options.server, "The farspan program for the nodes")
      ->check(CLI::ExistingFile);
  app.add_option("--logs", options.logs, "A folder for the history and each process's log");
  app.add_option("--slowdown", options.slowdown, "Stretches all timeouts, for a busy machine")
      ->check(CLI::Range(1, 100))
      ->capture_default_str();
  app.add_flag("--inside-namespaces", is_inside)->group("");
  const CLI::App* writer = add_worker(app, "writer", worker);
  const CLI::App* reader = add_worker(app, "reader", worker);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (writer->parsed() || reader->parsed()) return work(writer->parsed(), worker);
  if (is_inside || is_over_rdma()) {
    options.server = std::filesystem::absolute(options.server);
    options.logs = weakly_canonical(absolute(options.logs));
    return run(options);
  }
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"),
                                   "--inside-namespaces"};
  command.insert(command.end(), argv + 1, argv + argc);
  fmt::print("cannot make network namespaces with nftables: {}\n", execute_in_namespaces(command));
  return kCannotRun;
}

}  // namespace
}  // namespace farspan::faults

int main(int argc, char** argv) {
  try {
    return farspan::faults::dispatch(argc, argv);
  } catch (const std::exception& error) {
    farspan::faults::say(error.what());
    return 1;
  }
}
