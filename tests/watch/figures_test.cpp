// From counts to what is shown, with made-up times.

#include <gmock/gmock.h>

#include "base/units.hpp"
#include "cli/top_frame.hpp"
#include "node/watch/metrics.hpp"
#include "node/watch/traffic.hpp"

namespace farspan::test {
namespace {

TEST(Metrics, ALatencyCountsFromTheFirstBucketThatHoldsIt) {
  node::Tally tally;
  for (const Duration each : {0ns, 1000ns, 1001ns, 4000ns, 3'000'000'000ns})
    tally.note_latency(each);
  const std::string text = node::format_metrics({.node = {.tenants = {{"ann", tally.read()}}}});
  for (const char* line :
       {"_bucket{tenant=\"ann\",le=\"1e-06\"} 2\n", "_bucket{tenant=\"ann\",le=\"2e-06\"} 3\n",
        "_bucket{tenant=\"ann\",le=\"4e-06\"} 4\n", "_bucket{tenant=\"ann\",le=\"1.048576\"} 4\n",
        "_bucket{tenant=\"ann\",le=\"+Inf\"} 5\n", "_count{tenant=\"ann\"} 5\n",
        "_sum{tenant=\"ann\"} 3.000006"})
    EXPECT_THAT(text, ::testing::HasSubstr(line));
}

TEST(Metrics, NamesStayText) {
  const std::string text = node::format_metrics({.node = {.info = {.host = "a\"} 1\nb\xFF"}}});
  EXPECT_THAT(text, ::testing::ContainsRegex(R"(host="a\\"\} 1(\\\\[nx0-9a-fA-F]+){2}",zone)"));
}

Activity one_node(std::uint64_t id, std::uint64_t seconds, const Traffic& traffic) {
  return {{{.id = id,
            .uptime_us = seconds * 1'000'000,
            .traffic = traffic,
            .tenants = {{"ann", traffic}}}}};
}

TEST(TopRates, AreOfTheTimeSinceTheNodesLastAnswer) {
  cli::TopHistory history;
  const Traffic before{.reads = {10, 1000}, .latencies = {500, 0, 0, 0}};
  const Traffic after{.reads = {30, 5000}, .puts = {4, 400}, .latencies = {500, 90, 0, 10}};
  EXPECT_FALSE(history.next(one_node(1, 10, before), {}).nodes.at(0).rates);
  EXPECT_FALSE(history.next({{{.problem = "silent", .id = 1}}}, {}).nodes.at(0).rates);
  const cli::TopFrame frame = history.next(one_node(1, 14, after), {});
  for (const cli::Rates& rates : {frame.nodes.at(0).rates.value(), frame.tenants.at("ann").rates}) {
    EXPECT_EQ(rates.bytes_out, 1000);
    EXPECT_EQ(rates.bytes_in, 100);
    EXPECT_EQ(rates.requests, 6);
    EXPECT_EQ(rates.latency_us(0.5), 2);
    EXPECT_EQ(rates.latency_us(0.99), 8);
  }
  EXPECT_FALSE(history.next(one_node(2, 20, after), {}).nodes.at(0).rates) << "it has restarted";
}

}  // namespace
}  // namespace farspan::test
