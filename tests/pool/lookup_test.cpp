// Bags of rows, added up on the nodes or by the client.

#include <cmath>
#include <numeric>
#include <random>

#include "pool/fixture.hpp"
#include "pool/spill_folder.hpp"

namespace farspan::test {
namespace {

using Floats = std::vector<float>;
using Indices = std::vector<std::int64_t>;

/// A table of float32 and some bags of it, among them empty ones and one of several requests.
struct Problem {
  explicit Problem(std::uint32_t width = 128, std::uint64_t offset = 0, std::uint64_t bytes = 5_MiB)
      : table{offset, bytes / sizeof(float) / width, width}, numbers(table.rows * width) {
    std::minstd_rand random(width);
    for (float& number : numbers) number = static_cast<float>(random() % 20001) / 10000 - 1;
    for (const std::size_t size : {0, 1, 64, 0, 1500, 7, 64, 0}) {
      starts.push_back(std::ssize(indices));
      for (std::size_t i = 0; i < size; ++i) indices.push_back(random() % table.rows);
    }
    indices[0] = table.rows - 1;
    // These have the bytes on either side of where striping turns to the next slab.
    for (const std::uint64_t edge : {1, 2, 3})
      indices[edge] = (edge * 1_MiB - offset) / (width * 4);
    for (std::size_t i = 0; i < indices.size(); ++i) weights.push_back(numbers[i] * 2);
  }

  Region store(Pool& pool, const CreateOptions& options = {}) const {
    Region region = pool.create_scratch(table.offset + numbers.size() * sizeof(float), options);
    region.write(table.offset, numbers).wait();
    return region;
  }

  Floats look_up(const Region& region, const LookupOptions& options = {}, bool weighs = false) {
    Floats results(starts.size() * table.width, NAN);
    const Bags bags{indices, starts, weighs ? std::span(weights) : std::span<float>()};
    report = region.lookup(table, bags, results, options).wait();
    EXPECT_EQ(report.rows_on_nodes + report.rows_on_client, indices.size());
    EXPECT_EQ(report.reason.empty(), report.rows_on_client == 0);
    return results;
  }

  [[nodiscard]] ::testing::AssertionResult is_right(const Floats& results, bool is_mean = false,
                                                    bool weighs = false) const {
    for (std::size_t at = 0; at < results.size(); ++at) {
      const std::size_t bag = at / table.width;
      const std::int64_t end = bag + 1 < starts.size() ? starts[bag + 1] : std::ssize(indices);
      double sum = 0;
      for (std::int64_t i = starts[bag]; i < end; ++i) {
        sum += double{numbers[indices[i] * table.width + at % table.width]} *
               (weighs ? weights[i] : 1);
      }
      const double count = static_cast<double>(std::max<std::int64_t>(end - starts[bag], 1));
      if (!(std::abs(results[at] * (is_mean ? count : 1) - sum) <= 1e-6 * count)) {
        return ::testing::AssertionFailure()
               << "bag " << bag << " has " << results[at] << " for " << sum;
      }
    }
    return ::testing::AssertionSuccess();
  }

  Table table;
  Floats numbers;
  Indices indices, starts;
  Floats weights;
  LookupReport report;
};

TEST_P(EveryTransport, LookupsOnNodesGiveTheClientsBits) {
  start(2);
  Pool pool = connect();
  Problem problem;
  const Region region = problem.store(pool);
  for (const auto& [is_mean, weighs] : {std::pair{false, false}, {true, false}, {false, true}}) {
    const Pooling pooling = is_mean ? Pooling::mean : Pooling::sum;
    const Floats results = problem.look_up(region, {pooling}, weighs);
    EXPECT_TRUE(problem.is_right(results, is_mean, weighs));
    EXPECT_EQ(problem.report.rows_on_client, 0);
    EXPECT_EQ(problem.look_up(region, {pooling, false}, weighs), results);
    EXPECT_EQ(problem.report.rows_on_nodes, 0);
  }
}

class Lookups : public EveryTransport {};
INSTANTIATE_TEST_SUITE_P(, Lookups, ::testing::Values(Transport::tcp),
                         ::testing::PrintToStringParamName());

TEST_P(Lookups, RowsMayCrossBlocksAndSlabsInAnyLayout) {
  // False alarms of a slow node would leave more to the client.
  Pool pool = connect({.hedge = 10s});
  for (const Redundancy redundancy : {Redundancy(), copies(2), erasure(2, 1)}) {
    for (const std::uint32_t width : {3, 1500}) {
      SCOPED_TRACE(width);
      Problem problem(width, 7);
      const Region region = problem.store(pool, {.redundancy = redundancy, .ignore_domains = true});
      EXPECT_TRUE(problem.is_right(problem.look_up(region, {}, true), false, true));
      EXPECT_GT(problem.report.rows_on_nodes, problem.indices.size() * 3 / 4);
      EXPECT_EQ(problem.report.reason, "a row lies in two slabs");
    }
  }
}

TEST_P(Lookups, RowsTooWideForARequestAreGathered) {
  Pool pool = connect();
  const Floats row(300'000, 1.5F);
  Region region = pool.create_scratch(2 * row.size() * sizeof(float));
  region.write(0, row).wait();
  Floats results(row.size());
  const Indices indices{0, 1, 0};
  const Indices starts{0};
  EXPECT_THAT(region.lookup({0, 2, 300'000}, {indices, starts}, results).wait().reason,
              ::testing::HasSubstr("too wide"));
  EXPECT_EQ(results, Floats(row.size(), 3));
}

TEST_P(Lookups, HalvesAreWidenedExactly) {
  Pool pool = connect();
  std::vector<std::uint16_t> every(65536);
  std::iota(every.begin(), every.end(), 0);
  Region region = pool.create_scratch(every.size() * 2);
  region.write(0, every).wait();
  const Indices first{0};
  Floats results(every.size());
  for (const auto& [type, bits] : {std::pair{Scalar::float16, 10}, {Scalar::bfloat16, 7}}) {
    EXPECT_EQ(region.lookup({0, 1, 65536, type}, {first, first}, results).wait().reason, "");
    const int top = (1 << (15 - bits)) - 1;
    for (const int half : every) {
      const int exponent = half >> bits & top;
      const int fraction = half & ((1 << bits) - 1);
      float size = std::ldexp(static_cast<float>(fraction + (exponent != 0 ? 1 << bits : 0)),
                              std::max(exponent, 1) - top / 2 - bits);
      if (exponent == top) size = fraction == 0 ? INFINITY : NAN;
      ASSERT_TRUE(std::isnan(size) ? std::isnan(results[half])
                                   : results[half] == (half < 0x8000 ? size : -size))
          << half;
    }
  }
}

TEST_P(Lookups, BadArgumentsAreRefusedAtOnce) {
  Pool pool = connect();
  const Region region = pool.create_scratch(4000);
  const auto start = [&](Table table, const Indices& indices, const Indices& starts,
                         const Floats& weights = {}) {
    Floats results(20);
    region.lookup(table, {indices, starts, weights}, results).wait();
    return results;
  };
  const Table table{0, 100, 10};
  EXPECT_EQ(start(table, {99}, {0, 1}), Floats(20));
  EXPECT_EQ(start(table, {}, {0, 0}), Floats(20));
  EXPECT_ERROR(out_of_range, "index 100, at position 1, is outside",
               start(table, {0, 100}, {0, 1}));
  EXPECT_ERROR(out_of_range, "index -1,", start(table, {-1}, {0, 1}));
  EXPECT_ERROR(out_of_range, "do not fit", start({1, 100, 10}, {0}, {0, 1}));
  EXPECT_ERROR(out_of_range, "do not fit", start({0, UINT64_MAX / 40 + 2, 10}, {0}, {0, 1}));
  EXPECT_ERROR(invalid_argument, "has a width", start({0, 100, 0}, {0}, {0, 1}));
  EXPECT_ERROR(invalid_argument, "cannot have 20 results", start(table, {0}, {0}));
  EXPECT_ERROR(invalid_argument, "must start at 0", start(table, {0}, {1, 1}));
  EXPECT_ERROR(invalid_argument, "bag 1 starts at 2", start(table, {0}, {0, 2}));
  EXPECT_ERROR(invalid_argument, "bag 1 starts at -1", start(table, {0}, {0, -1}));
  EXPECT_ERROR(invalid_argument, "there are 2 weights", start(table, {0}, {0, 1}, {1, 2}));
}

TEST_P(Lookups, AnEncryptedRegionIsGathered) {
  Pool pool = connect();
  Problem problem;
  const Region region = problem.store(pool, {.key = EncryptionKey(random_bytes(32, 1))});
  EXPECT_TRUE(problem.is_right(problem.look_up(region)));
  EXPECT_EQ(problem.report.rows_on_nodes, 0);
  EXPECT_EQ(problem.report.reason, "the region is encrypted");
}

TEST_P(Lookups, OnlyTheRowsOfAFrozenOrDeadNodeAreGathered) {
  start_with_holders(3, {"--node-timeout", "60s"});
  Pool pool = connect({.hedge = 300ms});
  Problem problem;
  const Region region =
      problem.store(pool, {.redundancy = erasure(2, 1), .label = "holder", .ignore_domains = true});
  const Floats healthy = problem.look_up(region);
  Process& node = busiest(pool, region);
  for (const bool kills : {false, true}) {
    kills ? node.kill() : node.freeze();
    EXPECT_EQ(problem.look_up(region), healthy);
    EXPECT_GT(problem.report.rows_on_client, 0);
    EXPECT_TRUE(eventually(
        [&] { return problem.look_up(region) == healthy && problem.report.rows_on_nodes != 0; }));
  }
}

TEST_P(Lookups, TheRightBytesOrAnError_NodesVerifyWhatTheyAdd) {
  start(1);
  Pool pool = connect();
  Problem problem;
  const Region region = problem.store(pool);
  problem.indices[5] = 0;
  tamper(cluster->node(0).pid(), [](std::span<std::byte> slab) { slab[3] ^= std::byte{1}; });
  EXPECT_ERROR(corrupt, "does not match its checksum", problem.look_up(region));
}

TEST_P(Lookups, EveryWaitEnds_ByDeadlineSilenceOrCancellation) {
  start(1);
  Pool pool = connect({.timeout = 2s});
  Problem problem;
  const Region region = problem.store(pool);
  cluster->node(0).freeze();
  EXPECT_ERROR(timed_out, "deadline passed", problem.look_up(region, {.deadline = 50ms}));
  EXPECT_ERROR(timed_out, "has not answered", problem.look_up(region));
  {
    Floats results(problem.starts.size() * problem.table.width);
    Lookup dropped = region.lookup(problem.table, {problem.indices, problem.starts}, results);
    EXPECT_FALSE(dropped.wait_for(20ms));
  }
  cluster->node(0).resume();
  EXPECT_TRUE(problem.is_right(problem.look_up(region, {.deadline = 60s})));
}

TEST_P(Lookups, ASpilledSlabIsGathered) {
  const SpillFolder folder;
  start(1, 8_MiB, folder.flags(64_MiB));
  Pool pool = connect();
  Problem problem(128, 0, 20_MiB);
  const Region region = problem.store(pool);
  EXPECT_TRUE(problem.is_right(problem.look_up(region)));
  EXPECT_THAT(problem.report.reason, ::testing::HasSubstr("spill disk"));
}

}  // namespace
}  // namespace farspan::test
