#pragma once

// Finds why a machine, an NCCL job or a traced program is slow. All of it is thread-safe.

#include <optional>

#include "farspan/topology.hpp"

namespace farspan {

enum class Severity { info, warning, error };

FARSPAN_API std::string_view to_string(Severity severity) noexcept;

struct Finding {
  /// Such as "socket-fallback"; docs/doctor.md lists them.
  std::string code{};
  Severity severity = Severity::info;
  std::string cause{};
  std::string evidence{};
  /// Where the evidence cannot tell, the command to run next.
  std::string fix{};
};

/// One table of nccl-tests.
struct BenchmarkResult {
  /// Such as "all_reduce", or "unknown".
  std::string collective{};
  /// Nothing where the output does not say.
  std::optional<unsigned> ranks{};
  std::optional<unsigned> hosts{};
  std::size_t rows = 0;
  /// In GB/s.
  double peak_busbw = 0;
  std::optional<double> avg_busbw{};
  std::optional<Bandwidth> expected{};
};

/// One timed copy between "host" and "GPU N", or two GPUs.
struct CopyResult {
  std::string source{};
  std::string target{};
  double gb_per_s = 0;
  Bandwidth expected{};
};

struct Diagnosis {
  /// Gravest first.
  std::vector<Finding> findings{};
  std::vector<BenchmarkResult> benchmarks{};
  std::vector<CopyResult> copies{};

  [[nodiscard]] bool healthy() const {
    return findings.empty() || findings.front().severity == Severity::info;
  }
};

struct DoctorOptions {
  MachineOptions machine{};
  /// The NVLink domains that were ordered: "2x4" is two of four GPUs, "1x4+2x1" one of four and two
  /// single GPUs.
  std::string expect{};
  /// Times copies on every path. Only for this machine, whose GPUs should be idle.
  bool measure = false;
};

/// Like `read_input`, but a trace may have any size, since only what `diagnose` needs of it is
/// kept. A folder gives all that the NCCL profiler wrote below it, as one file.
FARSPAN_API InputFile read_doctor_input(const std::string& path);

/// Checks nccl-tests' output, NCCL_DEBUG=INFO logs, the NCCL profiler's files, `lspci -vvv` and
/// whatever `read_machine` takes, all as being of one job, and traces (ConnectOptions::trace), each
/// on its own. With no files it checks this machine. Throws invalid_argument for a file that is
/// none of those, or is cut off; a trace is read as far as it goes.
FARSPAN_API Diagnosis diagnose(const std::vector<InputFile>& files,
                               const DoctorOptions& options = {});

/// As `farspan doctor --json` prints it.
FARSPAN_API std::string to_json(const Diagnosis& diagnosis);

}  // namespace farspan
