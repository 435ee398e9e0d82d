#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/process.hpp"
#include "tools/run/launch.hpp"

namespace farspan::cli {
namespace {

struct Run : Client {
  run::Options options;
  bool has_no_prefetch = false;
  bool is_quiet = false;
  std::vector<std::string> program;
  /// The settings that were given as flags, which reach the program as variables.
  std::map<std::string, std::string> variables;

  int run() {
    if (program.empty())
      fail(ErrorCode::invalid_argument,
           "name a program after --, as in: farspan run --budget 1GiB -- sort FILE");
    if (resolve(settings).pool == "embedded") {
      fail(ErrorCode::invalid_argument,
           "an embedded pool would lie in the program's own memory; start `farspan serve` and pass "
           "its URL");
    }
    options.prefetch = !has_no_prefetch;
    options.warns = !is_quiet && !json;
    {
      Pool pool = connect();
      with_context([] { return "cannot run a program on far memory"; },
                   [&] { run::check(pool, options); });
      if (settings.transport == Transport::automatic && is_all_here(pool)) {
        variables[variable_name("transport")] = "tcp";
        if (!is_quiet && !json)
          note(
              "transport: tcp, since slabs that shm maps would count as the program's resident "
              "memory");
      } else if (!is_quiet) {
        explain_transport(pool);
      }
    }
    const run::Report report = run::launch(options, [this] {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
      for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
      return replace_process(program);
    });
    if (!is_quiet) tell(report);
    return end_likewise(report.wait_status);
  }

  static bool is_all_here(const Pool& pool) {
    const std::vector<NodeInfo> nodes = pool.status().nodes;
    const auto is_on_first = [&](const NodeInfo& node) { return node.host == nodes.front().host; };
    const std::vector<Path> paths = pool.paths();
    return std::all_of(nodes.begin(), nodes.end(), is_on_first) && !paths.empty() &&
           paths.front().transport == Transport::shm;
  }

  void tell(const run::Report& report) const {
    if (json) {
      const Json fields{{"bytes_fetched", report.bytes_read},
                        {"bytes_written", report.bytes_written},
                        {"faults", report.faults},
                        {"allocations", report.allocations},
                        {"processes", report.processes},
                        {"budget_bytes", options.budget},
                        {"peak_allocated_bytes", report.peak_allocated_bytes},
                        {"peak_resident_bytes", report.peak_resident_bytes}};
      return note(fields.dump());
    }
    if (report.processes == 0) {
      return note(
          fmt::format("farspan: nothing was put in the pool: the program asked malloc for no block "
                      "of {}, or is "
                      "static or setuid, or has an allocator of its own",
                      format_size(options.threshold)));
    }
    note(fmt::format(
        "farspan: fetched {} and wrote back {}; at most {} was allocated in the pool, and {} "
        "resident",
        format_size(report.bytes_read), format_size(report.bytes_written),
        format_size(report.peak_allocated_bytes), format_size(report.peak_resident_bytes)));
  }

  static int end_likewise(int status) {
    if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    std::signal(WTERMSIG(status), SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
    std::raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
  }
};

}  // namespace

void add_run_command(Command& parent) {
  auto run = std::make_shared<Run>();
  Command& command =
      parent.add_command("run", "Run an unchanged program with its large allocations in the pool");
  command.details =
      "The program follows --. What it gets from malloc in large blocks is paged to the pool, and "
      "so is that of the programs that it starts. It ends as the program does, after a report on "
      "standard error. It needs root, vm.unprivileged_userfaultfd=1 or access to /dev/userfaultfd.";
  command.examples = {"farspan run --budget 2GiB -- sort -S 50G big.txt -o sorted.txt",
                      "farspan run --budget 8GiB --redundancy 4+2 -- python3 analyse.py"};
  command.add({.name = "--budget",
               .placeholder = "SIZE",
               .help = "The local memory that each process may take for those blocks",
               .required = true,
               .assign = size_into(run->options.budget)});
  command.add({.name = "--threshold",
               .placeholder = "SIZE",
               .help = "Smaller blocks stay local",
               .fallback = "1MiB",
               .assign = size_into(run->options.threshold)});
  command.add({.name = "--no-prefetch",
               .help = "Fetch only the pages that are touched",
               .assign = switch_into(run->has_no_prefetch)});
  command.add({.name = "--quiet", .help = "Print no report", .assign = switch_into(run->is_quiet)});
  add_placement(command, run->options.placement);
  run->declare(command);
  for (Option& option : command.options) {
    if (option.variable.empty()) continue;
    option.assign = [run, name = option.variable, assign = option.assign](std::string_view text) {
      assign(text);
      run->variables[name] = text;
    };
  }
  command.tail = [run](std::string_view word) { run->program.emplace_back(word); };
  command.run = [run] { return run->run(); };
}

}  // namespace farspan::cli
