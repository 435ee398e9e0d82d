#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "base/units.hpp"
#include "collective/trees.hpp"
#include "farspan/farspan.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {

/// A name of its own, and a time that no healthy call reaches. In the guest, odd ranks take the
/// far ends of the rails.
GroupOptions fresh_group(unsigned size, Transport transport = Transport::automatic);
GroupOptions as_rank(GroupOptions options, unsigned rank);

/// Runs `body` on a thread for each number. What it throws fails the test.
void on_threads(unsigned count, const std::function<void(unsigned)>& body);
/// Each thread is a rank.
void run_ranks(const GroupOptions& options, const std::function<void(Group&)>& body);

class EveryLine : public ::testing::TestWithParam<Transport> {};

/// All pairs of a collective and one of its algorithms, but for send and receive.
std::vector<std::pair<Collective, Algorithm>> every_algorithm();

/// One rank's buffers for a call on 64-bit numbers, and what its output must be.
struct Case {
  /// `count` is that of the larger buffer, which is rounded where the collective needs it.
  Case(Collective own_collective, std::uint64_t count, unsigned own_root, bool in_place,
       unsigned rank, unsigned size, Reduction own_reduction = Reduction::sum);

  [[nodiscard]] Call start(Group& group, const CallOptions& options = {}) const;
  [[nodiscard]] ::testing::AssertionResult is_right() const;

  Collective collective;
  unsigned root;
  Reduction reduction;
  std::vector<std::uint64_t> memory;
  std::span<std::uint64_t> input;
  std::span<std::uint64_t> output;
  /// All of `memory`, afterwards.
  std::vector<std::uint64_t> wanted;
};

}  // namespace farspan::test
