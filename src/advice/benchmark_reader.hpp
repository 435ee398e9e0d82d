#pragma once

#include <map>

#include "farspan/doctor.hpp"
#include "topology/paste.hpp"

namespace farspan::advice {

/// One process's GPU, as nccl-tests or NCCL names it.
struct RankDevice {
  std::string host{};
  /// CUDA's number, which CUDA_VISIBLE_DEVICES changes, and nvidia-smi's.
  unsigned ordinal = 0;
  std::optional<unsigned> index{};
  /// The PCI bus alone, which is all that every version prints.
  std::optional<unsigned> bus{};
  std::string name{};
};

struct BenchmarkRow {
  std::size_t line = 0;
  /// Of the whole array, also where each rank has a part.
  double bytes = 0;
  /// The mean of out of place and in place, or 0 if either is no time.
  double microseconds = 0;
};

/// One run of nccl-tests.
struct Benchmark {
  BenchmarkResult result{};
  std::vector<BenchmarkRow> rows{};
  /// By rank. A paste may leave some out.
  std::map<unsigned, RankDevice> ranks{};
  /// Processes that called themselves rank 0.
  unsigned first_ranks = 0;
  /// Of the largest message.
  double largest_bytes = 0;
  /// Where it starts, and a line that reports wrong values, as evidence.
  std::string place{};
  std::string wrong{};
  /// A row that was begun and never finished, which a crash leaves.
  std::size_t broken_line = 0;
  /// NCCL_TESTS_SPLIT put the ranks in several communicators.
  bool is_split = false;

  /// Whether it is `farspan bench collective` on host buffers.
  [[nodiscard]] bool is_on_host() const {
    return !ranks.empty() && ranks.begin()->second.name == "host";
  }
};

/// Every run with a table among the lines.
std::vector<Benchmark> read_benchmarks(std::string_view file,
                                       const std::vector<topology::Line>& lines);

/// A line as evidence: where it is, and what it says from `start` on.
std::string cite(std::string_view file, const topology::Line& line, std::string_view start = "");

}  // namespace farspan::advice
