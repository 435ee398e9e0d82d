#pragma once

#include <array>

#include "cli/output.hpp"
#include "tools/bench_collective/bench_collective.hpp"

/// The table of nccl-tests, and its names for things.
namespace farspan::cli {

std::string_view nccl_name(Collective collective);
std::string_view nccl_name(Scalar type);
std::string_view nccl_name(Reduction reduction);

/// Of the same size for each rank, so that it can be gathered.
struct RankLine {
  std::array<char, 160> text{};
};
RankLine describe_rank(unsigned rank, Device device);

std::string table_heading(std::span<const RankLine> ranks);
std::string table_row(const bench_collective::Row& row);
std::string table_ending(std::span<const bench_collective::Row> rows);
std::uint64_t count_wrong(std::span<const bench_collective::Row> rows);
Json rows_json(std::span<const bench_collective::Row> rows);

}  // namespace farspan::cli
