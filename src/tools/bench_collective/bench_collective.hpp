#pragma once

#include <functional>

#include "farspan/group.hpp"

/// Measures collectives as nccl-tests does.
namespace farspan::bench_collective {

struct Options {
  /// `send` stands for each rank sending to the next.
  Collective collective = Collective::all_reduce;
  std::vector<std::uint64_t> sizes{};
  std::vector<Scalar> types{Scalar::float32};
  std::vector<Reduction> reductions{Reduction::sum};
  /// Nothing for each in turn.
  std::optional<unsigned> root = 0;
  Algorithm algorithm = Algorithm::automatic;
  std::uint64_t warm_ups = 1;
  std::uint64_t iterations = 20;
  std::uint64_t checks = 1;
  /// Waits for each call before it starts the next.
  bool blocks = false;
  /// Whose time counts.
  enum class Timing { first_rank, mean, least, most } timing = Timing::mean;
};

struct Figures {
  double microseconds = 0;
  /// In GB/s.
  double algbw = 0;
  double busbw = 0;
  /// Over all ranks. Nothing if it was not checked.
  std::optional<std::uint64_t> wrong{};
};

struct Row {
  std::uint64_t bytes = 0;
  /// Of one rank's part, where there are parts.
  std::uint64_t count = 0;
  Scalar type{};
  std::optional<Reduction> reduction{};
  std::optional<unsigned> root{};
  Figures out_of_place{};
  Figures in_place{};
};

/// Every rank runs it, and gets the same rows. `device` is where this rank's buffers are.
void run(Group& group, const Options& options, Device device,
         const std::function<void(const Row&)>& on_row);

}  // namespace farspan::bench_collective
