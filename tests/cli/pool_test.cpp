// ls, rm and status.

#include "farspan/pool.hpp"

#include <netinet/in.h>

#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "support/etcd.hpp"

namespace farspan::test {
namespace {

using nlohmann::json;
using Ls = Shell;
using Rm = Shell;
using Names = Shell;
using Status = Shell;

TEST_F(Ls, ListsNamedRegionsInOrder) {
  const Cluster& cluster = start_pool(1);
  EXPECT_EQ(output_of("farspan ls"), "");
  EXPECT_EQ(json::parse(output_of("farspan ls --json")), json::parse(R"({"regions": []})"));

  Pool pool = connect(cluster.url());
  const Region open = pool.create("b", 3_MiB);
  pool.create("a", 10).close();
  const Region scratch = pool.create_scratch(1_MiB);
  EXPECT_EQ(output_of("farspan ls"),
            "SIZE   REDUNDANCY  HEALTH   NODES  WRITER  NAME\n"
            "10 B   none        healthy  1      no      a\n"
            "3 MiB  none        healthy  1      yes     b\n");
  const json second{
      {"name", "b"},         {"redundancy", "none"},     {"label", ""},
      {"problem", ""},       {"moving_slabs", 0},        {"size_bytes", 3_MiB},
      {"health", "healthy"}, {"has_writer", true},       {"nodes", {cluster.address(0)}},
      {"tenant", "default"}, {"readers", json::array()}, {"encrypted", false}};
  EXPECT_EQ(json::parse(output_of("farspan ls --json"))["regions"].at(1), second);
}

TEST_F(Ls, TriesEachAddressOfThePool) {
  const ClosedPort port;
  const Cluster& cluster = start_pool(2);
  output_of("farspan put a /dev/null");
  EXPECT_THAT(output_of("farspan ls --pool farspan://" + port.address() + ',' + cluster.address(1)),
              HasSubstr(" a\n"));
}

TEST_F(Status, AndAJoiningNodeMayStartBeforeThePool) {
  const ReservedPort port(INADDR_LOOPBACK);
  const std::string address = "127.0.0.1:" + std::to_string(port.number);
  const auto asker = start("exec farspan status --wait-for-nodes 2 --pool $1", {address});
  const auto putter = start("echo x | farspan put a - --pool $1", {address});
  const auto joiner =
      start("exec farspan serve --memory 8MiB --listen 127.0.0.1:0 --join $1", {address});
  const auto host = start("sleep 0.3; exec farspan serve --memory 8MiB --listen $1", {address});
  EXPECT_THAT(asker->finish().out, HasSubstr("Nodes: 2 of 2 up"));
  EXPECT_EQ(putter->finish().status, 0);
  EXPECT_TRUE(fails(run("farspan status --wait-for-nodes 3 --timeout 500ms --pool $1", {address}),
                    1, "only 2 of 3 nodes are up"));
}

TEST_F(Status, WaitsForAFirstNodeLongerThanOtherCommandsDo) {
  const ReservedPort port(INADDR_LOOPBACK);
  const std::string address = "127.0.0.1:" + std::to_string(port.number);
  const auto asker = start("exec farspan status --wait-for-nodes 1 --pool $1", {address});
  EXPECT_TRUE(fails(run("sleep 0.5; farspan status --pool $1", {address}), 1, "refused"));
  const auto host = start("exec farspan serve --memory 8MiB --listen $1", {address});
  EXPECT_THAT(asker->finish().out, HasSubstr("Nodes: 1 of 1 up"));
}

TEST_F(Rm, FreesARegionAndNamesAMissingOne) {
  start_pool(2);
  make_file("in", 5_MiB);
  output_of("farspan put a in; farspan put b in");
  EXPECT_EQ(output_of("farspan rm a"), "");
  EXPECT_TRUE(fails(run("farspan rm a"), 1, "\"a\""));
  EXPECT_THAT(regions(), ElementsAre("b"));
  EXPECT_EQ(json::parse(output_of("farspan rm b --json"))["removed"], "b");
  EXPECT_TRUE(pool_empties());
}

TEST_F(Names, MayBeAnyUtf8) {
  start_pool(1);
  const std::vector<std::string> names{
      "模型 🚀", " a b ", "../../x", "-",          "--json",
      "--",     "++",    "status",  "[a,b]",      "{}",
      "%%",     "a=b",   "\"'\\",   "two\nlines", std::string(kMaxNameBytes, 'x')};
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    output_of(R"(printf %s "$1" | farspan put -- "$1" -)", {name});
    EXPECT_EQ(json::parse(output_of("farspan ls --json"))["regions"].at(0)["name"], name);
    EXPECT_EQ(output_of(R"(farspan get -- "$1" -; farspan rm -- "$1")", {name}), name);
  }
  EXPECT_THAT(output_of("farspan put status /dev/null"), HasSubstr("put \"status\""));
}

TEST_F(Names, ArePrintedWithoutControlCharacters) {
  start_pool(1);
  const std::string name = "red\x1b[31m\nline";
  for (const std::string script :
       {R"(farspan put "$1" /dev/null)", "farspan ls", "farspan status", R"(farspan get "$1" out)",
        R"(! farspan put "$1" out 2>&1)", R"(! farspan rm "$1 2" 2>&1)"}) {
    EXPECT_THAT(output_of(script, {name}), HasSubstr(R"(red\x1b[31m\x0aline)")) << script;
  }
}

TEST_F(Names, ThatAreEmptyTooLongOrNotUtf8AreRefused) {
  start_pool(1);
  for (const std::string& name :
       {std::string(), std::string(kMaxNameBytes + 1, 'x'), std::string("\xff")}) {
    for (const std::string script :
         {R"(farspan put "$1" /dev/null)", R"(farspan get "$1" out)", R"(farspan rm "$1")"}) {
      EXPECT_TRUE(fails(run(script, {name}), 2, "name")) << script;
    }
  }
  EXPECT_THAT(regions(), IsEmpty());
}

TEST_F(Status, ShowsNodesAndRegions) {
  const Cluster& cluster = start_pool(2, 16_MiB);
  Pool pool = connect(cluster.url());
  pool.create("a", 4_MiB).close();
  const Region scratch = pool.create_scratch(1_MiB);

  const std::string text = output_of("farspan status");
  EXPECT_THAT(text, HasSubstr("Nodes: 2 of 2 up"));
  EXPECT_THAT(text, HasSubstr(cluster.address(0) + " (catalog)\n"));
  EXPECT_THAT(text, HasSubstr(cluster.address(1) + '\n'));
  EXPECT_THAT(text, HasSubstr("(scratch)\n"));

  json status;
  EXPECT_TRUE(eventually([&] {
    status = json::parse(output_of("farspan status --json"));
    return status["used_bytes"] > 5_MiB;
  }));
  EXPECT_EQ(status["healthy"], true);
  EXPECT_EQ(status["memory_bytes"], 32_MiB);
  EXPECT_EQ(status["nodes"].size(), 2U);
  EXPECT_EQ(status["regions"].size(), 2U);
}

TEST_F(Status, FindsAKilledNodeAndItsLostRegion) {
  Cluster& cluster = start_pool(2, 8_MiB);
  make_file("in", 10_MiB);
  output_of("farspan put a in");
  cluster.node(1).kill();
  Outcome outcome;
  ASSERT_TRUE(eventually([&] {
    outcome = run("farspan status --json");
    return outcome.status != 0;
  }));
  EXPECT_EQ(outcome.status, 1);
  const json status = json::parse(outcome.out);
  EXPECT_EQ(status["healthy"], false);
  EXPECT_EQ(status["regions"].at(0)["health"], "lost");
  for (const json& node : status["nodes"]) {
    EXPECT_EQ(node["up"], node["address"] == cluster.address(0));
  }

  EXPECT_TRUE(fails(run("farspan put a /dev/null"), 1, "already exists"));
  EXPECT_EQ(output_of("farspan rm a; printf new | farspan put a - >&2; farspan get a -"), "new");
}

TEST_F(Status, FailsByTheDeadlineWhenTheNodeIsFrozen) {
  Cluster& cluster = start_pool(1);
  cluster.node(0).freeze();
  for (const std::string command : {"status", "ls", "put a /dev/null"}) {
    EXPECT_TRUE(fails(run("farspan " + command + " --timeout 300ms"), 1, cluster.address(0)));
  }
  cluster.node(0).resume();
  EXPECT_EQ(output_of("farspan ls"), "");
}

}  // namespace
}  // namespace farspan::test
