#include <fmt/core.h>

#include <memory>

#include "cli/commands.hpp"
#include "cli/machine.hpp"
#include "cli/output.hpp"
#include "farspan/doctor.hpp"
#include "topology/words.hpp"

namespace farspan::cli {
namespace {

std::string describe_diagnosis(const Diagnosis& diagnosis) {
  using topology::format_rate;
  const auto known = [](std::optional<unsigned> count) {
    return count ? std::to_string(*count) : "-";
  };
  std::vector<std::vector<std::string>> runs{
      {"COLLECTIVE", "RANKS", "HOSTS", "ROWS", "PEAK BUSBW", "EXPECTED"}};
  for (const BenchmarkResult& run : diagnosis.benchmarks) {
    runs.push_back({run.collective, known(run.ranks), known(run.hosts), std::to_string(run.rows),
                    format_rate(run.peak_busbw) + " GB/s",
                    run.expected ? format_bandwidth(*run.expected) : "-"});
  }
  std::vector<std::vector<std::string>> copies{{"FROM", "TO", "MEASURED", "EXPECTED"}};
  for (const CopyResult& copy : diagnosis.copies)
    copies.push_back({copy.source, copy.target, format_rate(copy.gb_per_s) + " GB/s",
                      format_bandwidth(copy.expected)});
  std::string text;
  for (const auto& rows : {runs, copies}) text += rows.size() > 1 ? format_table(rows) + '\n' : "";
  std::size_t problems = 0;
  for (const Finding& finding : diagnosis.findings) {
    problems += finding.severity == Severity::info ? 0 : 1;
    text += fmt::format("{}: {}\n", to_string(finding.severity), finding.code) +
            paragraph("  Cause:", 13, finding.cause) +
            paragraph("  Evidence:", 13, finding.evidence) + paragraph("  Fix:", 13, finding.fix) +
            '\n';
  }
  std::vector<std::string> assumptions;
  for (const BenchmarkResult& run : diagnosis.benchmarks) {
    for (const std::string& assumption : run.expected.value_or(Bandwidth{}).assumptions)
      topology::add_once(assumptions, assumption);
  }
  return text + (problems == 0 ? "No problem" : topology::count_of(problems, "problem")) +
         " found.\n" + format_remarks("Assumptions", assumptions);
}

}  // namespace

void add_doctor_command(Command& parent) {
  struct State {
    MachineArguments machine;
    DoctorOptions options;
    bool json = false;
  };
  auto state = std::make_shared<State>();
  Command& command =
      parent.add_command("doctor", "Find why a machine, an NCCL job or a traced run is slow");
  command.details =
      "Compares what was measured with what the hardware should give, and names the cause, the "
      "evidence and the fix. From a trace it tells thrashing, a saturated link, a slow node and a "
      "starved device apart. From the NCCL profiler's files it names the rank and call at which a "
      "hung job diverged. With no FILE it checks this machine. The exit status is 1 if there is "
      "a warning or an error.";
  command.examples = {"farspan doctor --expect 2x4 --measure",
                      "farspan doctor all_reduce.log --topo matrix.txt",
                      "farspan doctor farspan-calls/",
                      "FARSPAN_TRACE=run.json python train.py; farspan doctor run.json",
                      "NCCL_DEBUG=INFO all_reduce_perf -b 8 -e 8G -f 2 -g 8 | farspan doctor -"};
  state->machine.declare(
      command, "FILE",
      "Output of nccl-tests or lspci -vvv, a log made with NCCL_DEBUG=INFO, "
      "the NCCL profiler's files or folder, a trace, or a topology; - is standard input");
  state->machine.add_files(command, "--topo", "The machine that ran it, as for farspan topo");
  command.add({.name = "--expect",
               .placeholder = "DxG",
               .help = "What was ordered: D NVLink domains of G GPUs, such as 2x4",
               .assign = text_into(state->options.expect)});
  command.add({.name = "--measure",
               .help = "Time copies between the host and each GPU, and each pair of GPUs",
               .assign = switch_into(state->options.measure)});
  command.add_json(state->json);
  command.run = [state] {
    state->options.machine = state->machine.options;
    std::vector<InputFile> files;
    files.reserve(state->machine.paths.size());
    for (const std::string& path : state->machine.paths) files.push_back(read_doctor_input(path));
    const Diagnosis diagnosis = diagnose(files, state->options);
    print(state->json ? to_json(diagnosis) : describe_diagnosis(diagnosis));
    return diagnosis.healthy() ? kFine : kFailed;
  };
}

}  // namespace farspan::cli
