#pragma once

// The doctor's checks. Each adds to the findings.

#include "advice/call_reader.hpp"
#include "advice/fabric.hpp"
#include "advice/log_reader.hpp"
#include "advice/trace_reader.hpp"
#include "topology/graph.hpp"

namespace farspan::advice {

using Findings = std::vector<Finding>;

inline bool has_problem(const Findings& findings, std::string_view code) {
  return std::any_of(findings.begin(), findings.end(), [&](const Finding& finding) {
    return finding.code == code && finding.severity != Severity::info;
  });
}

/// The transports that NCCL chose, and its failures. `machine` may be null.
void check_log(Findings& findings, const NcclLog& log, const Machine* machine);

/// Compares a run with the model, and fills in what was expected.
void check_benchmark(Findings& findings, Benchmark& run, const NcclLog& log, const Machine* machine,
                     const MachineOptions& options);

/// The GPUs of the machine that the ranks on one host used. Empty if they cannot be its GPUs.
topology::GpuSet locate(const Machine& machine, const std::map<unsigned, RankDevice>& ranks);

/// Whether a job on these GPUs crosses NVLink domains, or is far from its NICs.
void check_placement(Findings& findings, const Machine& machine, const topology::GpuSet& gpus,
                     bool spans_machines);

/// Links, slots and symmetry, and the domains against `expect` unless that is empty.
void check_machine(Findings& findings, const Machine& machine, const std::string& expect);

/// This machine's kernel and limits.
void check_host(Findings& findings, const Machine& machine);
/// RDMA ports' states, addresses, MTUs, flow control and counters, and what could not be read.
void check_fabric(Findings& findings, const Fabric& fabric);
/// Returns whether any of the lines is lspci's.
bool check_lspci(Findings& findings, std::string_view file,
                 const std::vector<topology::Line>& lines);

/// Tells thrashing, a slow node, a saturated link and a starved device apart.
void check_trace(Findings& findings, std::string_view file, const Trace& trace);

/// Finds where the ranks of a job diverged, or what they wait for. There is at least one log.
void check_calls(Findings& findings, const std::vector<CallLog>& logs);

Finding narrow_link_finding(const std::vector<std::string>& links);
Finding acs_finding(std::string evidence);
Finding memlock_finding(Severity severity, std::string evidence);

/// Times copies on this machine, and compares them with the model.
std::vector<CopyResult> measure_copies(const Machine& machine);
void check_copies(Findings& findings, const std::vector<CopyResult>& copies);

}  // namespace farspan::advice
