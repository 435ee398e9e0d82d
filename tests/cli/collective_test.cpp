#include <nlohmann/json.hpp>

#include "cli/shell.hpp"

namespace farspan::test {
namespace {

using BenchCollective = Shell;
using nlohmann::json;

TEST_F(BenchCollective, PrintsTablesThatTheDoctorReads) {
  for (const std::string name : {"all_reduce", "reduce", "broadcast", "all_gather",
                                 "reduce_scatter", "alltoall", "gather", "scatter", "sendrecv"}) {
    SCOPED_TRACE(name);
    const json report =
        json::parse(output_of("farspan bench collective $1 -b 0 -e 300K -f 64 -g 3 -n 2 -r 2 "
                              ">table && farspan doctor table --json",
                              {name}));
    EXPECT_THAT(read("table"), HasSubstr("# Out of bounds values : 0 OK\n"));
    EXPECT_THAT(report["findings"], IsEmpty());
    const json& run = report["benchmarks"].at(0);
    EXPECT_EQ(std::tuple(run["collective"], run["ranks"], run["rows"]), std::tuple(name, 3, 5));
  }
}

TEST_F(BenchCollective, ChecksEveryTypeAndOperator) {
  const json report =
      json::parse(output_of("farspan bench collective reduce_scatter -b 7K -e 7K -t 5 -n 1 -d all "
                            "-o all -z 1 --json -J copy"));
  EXPECT_EQ(report, json::parse(read("copy")));
  ASSERT_EQ(report["rows"].size(), 12 * 5);
  for (const json& row : report["rows"]) {
    for (const json& half : {row["out_of_place"], row["in_place"]}) {
      EXPECT_EQ(half["wrong"], 0) << row;
      const double algbw = row["size_bytes"].get<double>() / half["time_us"].get<double>() / 1e3;
      EXPECT_NEAR(half["busbw"], algbw * 4 / 5, algbw * 1e-9);
    }
  }
}

TEST_F(BenchCollective, RunsOnTheGpusOfTheDouble) {
  for (const std::string name : {"all_gather", "sendrecv"}) {
    const std::string table = output_of(
        "LD_LIBRARY_PATH=$2 CUDA_VISIBLE_DEVICES=0,1 farspan bench collective $1 --device cuda -b "
        "4K -e 4K -n 2",
        {name, sibling_program("../cuda_double")});
    EXPECT_THAT(table, ::testing::ContainsRegex("Rank  1 .* device  1 \\[0000:"));
    EXPECT_THAT(table, HasSubstr("# Out of bounds values : 0 OK\n"));
  }
}

TEST_F(BenchCollective, ExplainsItsChoicesAndRefusesBadFlags) {
  const Outcome outcome = run("farspan bench collective -b 8 -e 8 --explain");
  EXPECT_THAT(outcome.err, HasSubstr("all_reduce of 8 B among 2 ranks takes direct"));
  EXPECT_THAT(outcome.err, HasSubstr("by shm, since it is on this machine"));
  EXPECT_TRUE(fails(run("farspan bench collective -b 2M -e 1M"), 2, "-b must not be above -e"));
  EXPECT_TRUE(fails(run("farspan bench collective -d f8"), 2, "none of float, half"));
  EXPECT_TRUE(fails(run("farspan bench collective allreduce"), 2, "none of all_reduce"));
  EXPECT_TRUE(fails(run("farspan bench collective -G 1"), 2, "graph"));
  EXPECT_TRUE(fails(run("farspan bench collective reduce -r 2"), 2, "no rank 2"));
  EXPECT_TRUE(fails(run("RANK=x WORLD_SIZE=2 farspan bench collective"), 2, "RANK is \"x\""));
}

}  // namespace
}  // namespace farspan::test
