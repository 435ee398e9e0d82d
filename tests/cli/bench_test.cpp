#include <limits>
#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "tools/bench_io/histogram.hpp"

namespace farspan::test {
namespace {

using nlohmann::json;
using BenchIo = Shell;

TEST_F(BenchIo, PathsMeasuresEachNodeByItself) {
  start_pool(2);
  const json paths = json::parse(output_of(
      "farspan bench paths --device host --transport tcp --seconds 0.05 --working-set 4MiB --json"))
      ["paths"];
  ASSERT_EQ(paths.size(), 2U);
  EXPECT_NE(paths[0]["node"], paths[1]["node"]);
  for (const json& path : paths) {
    EXPECT_EQ(path["transport"], "tcp");
    EXPECT_EQ(path["reason"], "it was asked for");
    EXPECT_GT(path["gb_per_s"], 0);
    EXPECT_GT(path["p50_us"], 0);
    EXPECT_TRUE(path["expected_gb_per_s"].is_null());
  }
  EXPECT_TRUE(fails(run("farspan bench paths --node localhost:1"), 1, "the pool has no such node"));
  EXPECT_EQ(
      output_of(
          "farspan bench paths --device host --working-set 1TiB | grep -c 'failed: cannot create' "
          "|| echo $?"),
      "2\n1\n");
  EXPECT_EQ(
      output_of("CUDA_VISIBLE_DEVICES= farspan bench paths --gpudirect on 2>/dev/null || echo $?"),
      "1\n");
  EXPECT_TRUE(pool_empties());
}

TEST_F(BenchIo, ItsFiguresAgreeWithTheBytesThatMoved) {
  start_pool(2);
  for (const std::string transport : {"shm", "tcp"}) {
    for (const std::string op : {"read", "write"}) {
      const json report = json::parse(
          output_of("farspan bench io --op $1 --transport $2 --size 64KiB --depth 4 --seconds 0.1 "
                    "--working-set 8MiB --json",
                    {op, transport}));
      SCOPED_TRACE(report.dump());
      const std::uint64_t operations = report["operations"];
      const double seconds = report["seconds"];
      EXPECT_EQ(report["transport"], transport);
      EXPECT_GE(operations, 4U);
      EXPECT_GE(seconds, 0.1);
      EXPECT_NEAR(report["ops_per_s"].get<double>() * seconds, operations, 0.01);
      EXPECT_NEAR(report["gb_per_s"].get<double>() * 1e9 * seconds, operations * 64_KiB, 1);
      EXPECT_GT(report["p50_us"], 0);
      EXPECT_GE(report["p99_us"], report["p50_us"]);

      std::uint64_t moved = 0;
      for (const json& path : report["paths"]) {
        moved += path[op == "read" ? "bytes_read" : "bytes_written"].get<std::uint64_t>();
      }
      const std::uint64_t preparation = 8_MiB + (op == "read" ? 4 * 64_KiB : 0);
      EXPECT_EQ(moved, preparation + operations * 64_KiB);
    }
  }
  EXPECT_TRUE(pool_empties());
}

TEST_F(BenchIo, FitsItsWorkingSetToASmallPoolAndTakesAnySize) {
  const Outcome outcome =
      run("farspan bench io --op write --size 1000 --depth 3 --seconds 50ms --pool embedded "
          "--embedded-memory 16MiB");
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("writes of 1000 B at depth 3"));
  EXPECT_THAT(outcome.out, HasSubstr("working set 8 MiB"));
  EXPECT_THAT(outcome.err, HasSubstr("transport: "));
}

TEST_F(BenchIo, RefusesWhatItCannotMeasure) {
  start_pool(1);
  const std::string bench = "farspan bench io --op read --size 4KiB --depth 1 ";
  EXPECT_TRUE(fails(run(bench + "--op erase"), 2, "neither read nor write"));
  EXPECT_TRUE(fails(run(bench + "--size 0"), 2, "the size must be"));
  EXPECT_TRUE(fails(run(bench + "--depth 0"), 2, "the depth must be"));
  EXPECT_TRUE(fails(run(bench + "--depth -1"), 2, "not a whole number"));
  EXPECT_TRUE(fails(run(bench + "--seconds 0"), 2, "--seconds"));
  EXPECT_TRUE(fails(run(bench + "--working-set 1KiB"), 2, "cannot hold one transfer"));
  EXPECT_TRUE(fails(run(bench + "--device tpu"), 2, "not a device"));
  EXPECT_TRUE(fails(run(bench + "--working-set 1GiB"), 1, "free"));
  EXPECT_TRUE(fails(run(bench + "--size 64GiB --depth 65536"), 1, "do not fit"));
}

TEST_F(BenchIo, UsesBuffersOnADeviceOfTheDriverDouble) {
  start_pool(1);
  const std::string bench = R"(
    export LD_LIBRARY_PATH=$1 CUDA_VISIBLE_DEVICES=0
    farspan bench io --op $2 --device $3 --size 64KiB --depth 2 --seconds 50ms \
      --working-set 1MiB --json)";
  for (const std::string op : {"read", "write"}) {
    const json report = json::parse(output_of(bench, {FARSPAN_DOUBLE_FOLDER, op, "cuda:0"}));
    EXPECT_EQ(report["device"], "cuda:0");
    EXPECT_GE(report["operations"], 2);
  }
  EXPECT_TRUE(fails(run(bench, {FARSPAN_DOUBLE_FOLDER, "read", "cuda:9"}), 1, "no device cuda:9"));
}

TEST_F(BenchIo, FailsWhenItsNodeIsKilled) {
  Cluster& cluster = start_pool(1);
  const auto bench = start(
      "exec farspan bench io --op read --size 4KiB --depth 8 --seconds 100 --transport tcp "
      "--timeout 3s");
  ASSERT_TRUE(eventually([&] { return !regions().empty(); }));
  cluster.node(0).kill();
  EXPECT_TRUE(fails(bench->finish(), 1, cluster.address(0)));
}

TEST(Histogram, FindsQuantiles) {
  bench_io::Histogram histogram;
  EXPECT_EQ(histogram.quantile(0.5), 0U);
  for (std::uint64_t value = 1; value <= 100; ++value) histogram.add(value);
  EXPECT_EQ(histogram.quantile(0.5), 50U);
  EXPECT_EQ(histogram.quantile(0.99), 99U);
  EXPECT_EQ(histogram.quantile(1), 100U);
}

TEST(Histogram, KeepsItsPrecisionAtEveryMagnitude) {
  for (std::uint64_t edge = std::numeric_limits<std::uint64_t>::max(); edge != 0; edge /= 2) {
    for (const std::uint64_t value : {edge, edge / 2 + 1, edge / 3}) {
      bench_io::Histogram histogram;
      histogram.add(value);
      EXPECT_NEAR(histogram.quantile(0.5), value, 0.004 * value);
    }
  }
}

}  // namespace
}  // namespace farspan::test
