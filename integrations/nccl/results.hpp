#pragma once

// A user's own runs of nccl-tests, each with the algorithm and protocol that it was held to.

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "advice/benchmark_reader.hpp"

namespace farspan::nccl {

/// In the order of NCCL's numbers.
inline constexpr auto kTunedCollectives = std::to_array<std::string_view>(
    {"broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce"});
inline constexpr auto kAlgorithms = std::to_array<std::string_view>(
    {"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"});
inline constexpr auto kProtocols = std::to_array<std::string_view>({"LL", "LL128", "Simple"});

/// What is not given was left to NCCL.
struct Method {
  std::optional<unsigned> algorithm{};
  std::optional<unsigned> protocol{};

  auto operator<=>(const Method&) const = default;
};

/// "Ring/LL", "Tree", "NCCL's default".
std::string to_string(const Method& method);

struct Run {
  std::string place{};
  unsigned collective = 0;
  std::size_t ranks = 0;
  std::size_t nodes = 0;
  Method method{};
  std::vector<advice::BenchmarkRow> rows{};
};

struct Results {
  std::vector<Run> runs{};
  /// Files and runs that cannot be used, each with the reason.
  std::vector<std::string> refusals{};
};

/// Reads the files and folders of a comma-separated list. What a file holds can only add a refusal,
/// which is the same on every rank. It throws for what may differ among machines: a path that
/// cannot be read, or a folder with no files.
Results read_results(std::string_view paths);

}  // namespace farspan::nccl
