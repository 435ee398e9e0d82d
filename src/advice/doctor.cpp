#include "farspan/doctor.hpp"

#include "advice/checks.hpp"
#include "base/fail.hpp"
#include "topology/gpu_types.hpp"
#include "topology/readers.hpp"

namespace farspan {
namespace advice {
namespace {

using namespace topology;

struct Evidence {
  std::vector<Part> parts;
  std::vector<Benchmark> runs;
  NcclLog log;
  std::vector<CallLog> calls;
};

/// Returns whether it is a trace.
bool check_if_trace(Findings& findings, const std::string& file, std::string_view text) {
  const auto start = find_trace(text);
  if (!start) return false;
  TraceReader reader(file);
  reader.take(text.substr(*start));
  const Trace trace = reader.trace();
  if (trace.totals.empty() && !trace.has_ended) {
    refuse(file, 0,
           "this trace is cut off before its first totals; trace a longer run, or close the pool");
  }
  check_trace(findings, file, trace);
  return true;
}

void read_evidence(const InputFile& file, Evidence& evidence, Findings& findings) {
  if (read_call_logs(file, evidence.calls)) return;
  if (check_if_trace(findings, file.name, file.bytes)) return;
  const std::string text = decode(file);
  if (check_if_trace(findings, file.name, text)) return;  // It was saved in another encoding.
  const std::vector<Line> lines = split_lines(file.name, text);
  std::vector<Part> parts = read_parts(file.name, text, lines);
  std::vector<Benchmark> runs = read_benchmarks(file.name, lines);
  const bool is_a_log = evidence.log.read(file.name, lines);
  const bool is_lspci = check_lspci(findings, file.name, lines);
  if (parts.empty() && runs.empty() && !is_a_log && !is_lspci) {
    refuse(file.name, lines.empty() ? 0 : lines[0].number,
           "found nothing to check; give the table of nccl-tests, a log made with NCCL_DEBUG=INFO, "
           "the NCCL profiler's files, a trace made with --trace, or what `farspan topo` reads");
  }
  const bool has_crashed = std::any_of(lines.begin(), lines.end(), [](const Line& line) {
    return contains(line.text, "NCCL WARN") || contains(line.text, "Test NCCL failure") ||
           contains(line.text, "Test CUDA failure");
  });
  for (Benchmark& run : runs) {
    if (run.broken_line != 0 && !has_crashed)
      refuse(file.name, run.broken_line, "this row of the table is cut off");
    if (run.result.avg_busbw) evidence.log.signs[Sign::finished] = run.place;
    if (run.result.rows > 0) evidence.runs.push_back(std::move(run));
  }
  std::move(parts.begin(), parts.end(), std::back_inserter(evidence.parts));
}

void check_files(Diagnosis& diagnosis, const std::vector<InputFile>& files,
                 const DoctorOptions& options) {
  if (options.measure)
    fail(ErrorCode::invalid_argument, "only this machine can be measured, so give no files");
  if (!options.machine.gpu_type.empty()) require_gpu_type(options.machine.gpu_type);
  Evidence evidence;
  for (const InputFile& file : files) read_evidence(file, evidence, diagnosis.findings);
  if (!evidence.calls.empty()) check_calls(diagnosis.findings, evidence.calls);
  std::optional<Machine> machine;
  if (!evidence.parts.empty()) {
    machine = assemble(std::move(evidence.parts), options.machine);
    check_machine(diagnosis.findings, *machine, options.expect);
  } else if (!options.expect.empty()) {
    fail(ErrorCode::invalid_argument,
         "there is no topology to compare with the order; add the output of `nvidia-smi topo -m`");
  }
  const Machine* given = machine ? &*machine : nullptr;
  const NcclLog& log = evidence.log;
  check_log(diagnosis.findings, log, given);
  for (Benchmark& run : evidence.runs) {
    check_benchmark(diagnosis.findings, run, log, given, options.machine);
    diagnosis.benchmarks.push_back(std::move(run.result));
  }
  if (evidence.runs.empty() && log.ranks == 1) {
    diagnosis.findings.push_back(
        {"single-rank", Severity::warning,
         "No communicator has more than one rank, so nothing is communicated.", log.ranks_evidence,
         "If the job should have several, check its launcher: WORLD_SIZE, or that it was built "
         "with the MPI that starts it."});
  }
}

/// A problem outranks a remark of the same code, and nothing is said twice.
Findings tidied(const Findings& findings) {
  Findings kept;
  for (const Finding& finding : findings) {
    const auto is_twin = [&](const Finding& other) {
      return other.cause == finding.cause && other.evidence == finding.evidence;
    };
    const bool is_outranked =
        finding.severity == Severity::info && has_problem(findings, finding.code);
    if (!is_outranked && std::none_of(kept.begin(), kept.end(), is_twin)) kept.push_back(finding);
  }
  std::stable_sort(kept.begin(), kept.end(),
                   [](const Finding& a, const Finding& b) { return a.severity > b.severity; });
  return kept;
}

}  // namespace
}  // namespace advice

std::string_view to_string(Severity severity) noexcept {
  return severity == Severity::info ? "info" : severity == Severity::warning ? "warning" : "error";
}

Diagnosis diagnose(const std::vector<InputFile>& files, const DoctorOptions& options) {
  Diagnosis diagnosis;
  if (files.empty()) {
    const Machine machine = discover_machine(options.machine);
    advice::check_machine(diagnosis.findings, machine, options.expect);
    advice::check_host(diagnosis.findings, machine);
    advice::check_fabric(diagnosis.findings, advice::read_fabric());
    if (options.measure) diagnosis.copies = advice::measure_copies(machine);
    advice::check_copies(diagnosis.findings, diagnosis.copies);
  } else {
    advice::check_files(diagnosis, files, options);
  }
  diagnosis.findings = advice::tidied(diagnosis.findings);
  return diagnosis;
}

}  // namespace farspan
