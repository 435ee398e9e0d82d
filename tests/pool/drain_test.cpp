// Nodes give their memory back, and take their share of it.

#include <filesystem>
#include <fstream>
#include <list>

#include "node/node.hpp"
#include "pool/fixture.hpp"
#include "support/etcd.hpp"

namespace farspan::test {
namespace {

TEST_P(EveryTransport, ADrainMovesEverySlabUnderLoad) {
  start(4);
  Pool pool = connect();
  std::vector<Region> regions;
  for (const char* name : {"none", "2x", "2+1"})
    regions.push_back(pool.create(name, 8_MiB, {name}));
  regions.push_back(pool.create_scratch(8_MiB));
  const Region reader = connect().open("none");
  const std::uint64_t used = used_bytes(pool);
  std::list<Load> loads(regions.begin(), regions.end());

  pool.drain(cluster->address(1));
  EXPECT_EQ(slab_memory(cluster->node(1).pid()), 0);
  EXPECT_TRUE(pool.node(cluster->address(1)).draining);
  cluster->node(1).kill();
  for (const Region& region : regions) {
    const Bytes data = loads.front().finish();
    loads.pop_front();
    EXPECT_TRUE(same(read_all(region), data));
    if (region.name() == "none") {
      EXPECT_TRUE(same(read_all(reader), data)) << "a reader follows the slabs by itself";
    }
  }
  EXPECT_TRUE(eventually([&] { return used_bytes(pool) == used; }));
}

TEST(Drain, WithNowhereToGoIsRefusedAndMovesNothing) {
  Cluster cluster(2, 16_MiB);
  Pool pool = connect(cluster.url());
  pool.create("small", 2_MiB);
  pool.create("copies", 1_MiB, {"2x"});
  const NodeInfo before = pool.node(cluster.address(1));
  EXPECT_ERROR(no_space, "of region \"copies\"", pool.drain(cluster.address(1)));
  pool.remove("copies");
  pool.create("large", 20_MiB);
  EXPECT_ERROR(no_space, "nowhere to go", pool.drain(cluster.url(1)));
  pool.remove("large");
  std::this_thread::sleep_for(500ms);
  const NodeInfo after = pool.node(cluster.address(1));
  EXPECT_FALSE(after.draining);
  EXPECT_EQ(after.slabs, before.slabs - 1);
  EXPECT_ERROR(not_found, cluster.address(0), pool.drain("127.0.0.1:1"));
  EXPECT_ERROR(invalid_argument, "one node", pool.drain("a:1,b:2"));
}

TEST(Drain, TakesANodeByItsHostsName) {
  Cluster cluster(2);
  Pool pool = connect(cluster.url());
  const std::string name = "localhost" + cluster.address(1).substr(cluster.address(1).find(':'));
  pool.drain(name);
  EXPECT_EQ(pool.node(name).address, cluster.address(1));
  EXPECT_TRUE(pool.node(name).draining);
  pool.undrain(name);
  EXPECT_FALSE(pool.node(cluster.url(1)).draining);
  EXPECT_ERROR(not_found, cluster.address(1), static_cast<void>(pool.node("localhost:1")));
}

TEST(Drain, KeepsNewSlabsAwayUntilItIsUndone) {
  Cluster cluster(2);
  Pool pool = connect(cluster.url());
  pool.drain(cluster.address(1));
  EXPECT_ERROR(no_space, "of which 1 take slabs now", pool.create("r", 1, {"2x"}));
  pool.undrain(cluster.address(1));
  pool.create("r", 1, {"2x"});
}

TEST(Drain, OutlastsASilenceInWhichTheNodeIsForgotten) {
  Cluster cluster(2, 64_MiB, {"--node-timeout", "500ms"});
  Pool pool = connect(cluster.url());
  pool.drain(cluster.address(1));
  cluster.node(1).freeze();
  ASSERT_TRUE(eventually([&] { return pool.status().nodes.size() == 1; }));
  cluster.node(1).resume();
  ASSERT_TRUE(eventually([&] { return pool.status().nodes.size() == 2; }));
  EXPECT_TRUE(pool.node(cluster.address(1)).draining);
}

TEST(Stopping, TwoNodesAtOnceHandNothingToEachOther) {
  Cluster cluster(1, 64_MiB, {"--drain-timeout", "20s"});
  Pool pool = connect(cluster.url());
  const Bytes data = random_bytes(8_MiB, 1);
  for (int round = 0; round < 12; ++round) {
    const std::size_t first = cluster.add_node(64_MiB);
    pool.create("r", data.size()).write(0, data).wait();
    Process& second = cluster.node(cluster.add_node(128_MiB, "127.0.0.1:0", {"--ramp", "0"}));
    kill(cluster.node(first).pid(), SIGTERM);
    // From when it starts to take over a slab, a little later each round.
    for (const auto end = Clock::now() + 2s;
         slab_memory(second.pid()) == 0 && Clock::now() < end;) {
    }
    std::this_thread::sleep_for(round * 500us);
    EXPECT_EQ(second.wait(SIGTERM), 0);
    EXPECT_EQ(cluster.node(first).wait(), 0);
    ASSERT_TRUE(same(read_all(pool.open("r")), data));
    pool.remove("r");
  }
}

TEST(Stopping, WaitsForACatalogThatIsAwayForAWhile) {
  const TemporaryFolder state;
  Cluster cluster(0);
  cluster.add_node(64_MiB, "127.0.0.1:0", {"--state", state / "host"});
  const std::vector<std::string> flags{"--labels", "holder", "--drain-timeout", "60s"};
  cluster.add_node(64_MiB, "127.0.0.1:0", flags);
  const Bytes data = random_bytes(2_MiB, 1);
  connect(cluster.url()).create("r", data.size(), {.label = "holder"}).write(0, data).wait();
  cluster.add_node(64_MiB, "127.0.0.1:0", flags);
  cluster.node(0).kill();
  kill(cluster.node(1).pid(), SIGTERM);
  std::this_thread::sleep_for(500ms);
  cluster.restart(0);
  EXPECT_EQ(cluster.node(1).wait(), 0);
  EXPECT_TRUE(same(read_all(connect(cluster.url()).open("r")), data));
}

TEST(Drain, GoesOnAfterItsDeadline) {
  Cluster cluster(2, 64_MiB, {"--repair-rate", "4MiB"});
  Pool pool = connect(cluster.url());
  pool.create("r", 16_MiB);
  EXPECT_ERROR(timed_out, "", pool.drain(cluster.address(1), {.deadline = 500ms}));
  EXPECT_TRUE(eventually([&] { return slab_memory(cluster.node(1).pid()) == 0; }));
}

TEST(Drain, ForgetsADeadNodeUnlessARegionNeedsIt) {
  Cluster cluster(3, 64_MiB, {"--node-timeout", "1s"});
  Pool pool = connect(cluster.url());
  pool.create("copies", 6_MiB, {"2x"}).close();
  pool.create("single", 6_MiB).close();
  cluster.node(2).kill();
  ASSERT_TRUE(eventually([&] { return !pool.node(cluster.address(2)).up; }));
  EXPECT_ERROR(unavailable, "region \"single\" cannot be rebuilt", pool.drain(cluster.address(2)));
  pool.remove("single");
  pool.drain(cluster.address(2));
  EXPECT_TRUE(eventually([&] { return pool.status().nodes.size() == 2; }));
}

TEST_P(EveryTransport, ANodeThatIsToldToStopHandsOverItsSlabsWhateverTheRepairRate) {
  start(3, 64_MiB, {"--drain-timeout", "20s", "--repair-rate", "1MiB"});
  Pool pool = connect();
  Region region = pool.create("r", 90_MiB);
  Load load(region);
  EXPECT_EQ(cluster->node(2).wait(SIGTERM), 0);
  const Bytes data = load.finish();
  EXPECT_TRUE(same(read_all(connect().open("r")), data));
  EXPECT_EQ(pool.list().at(0).health, Health::healthy);
  EXPECT_EQ(pool.status().nodes.size(), 2);
  pool.remove("r");
}

TEST(Shedding, MovesTheColdestSlabsWhileTheMachineIsShortOfMemory) {
  const MadeUpMemory machine;
  NodeSettings settings{{.memory = 64_MiB, .listen = "127.0.0.1:0", .headroom = 100_MiB}};
  settings.system_root = machine.root();
  const node::Node lender(resolve(settings), node::Reach::pool);
  const std::string address = lender.self().address;
  Pool pool = connect(address);
  const Bytes data = random_bytes(2_MiB, 1);
  std::vector<Region> regions;
  for (const char* name : {"a", "b", "c", "d"}) {
    regions.push_back(pool.create(name, data.size()));
    regions.back().write(0, data).wait();
  }
  const Node other = serve({.memory = 64_MiB, .listen = "127.0.0.1:0", .join = address});
  // Clients report once a second.
  for (const auto end = Clock::now() + 3500ms; Clock::now() < end;
       std::this_thread::sleep_for(10ms)) {
    for (const int hot : {0, 1, 3}) read_range(regions[hot], 0, 1);
  }

  machine.set_available(99_MiB);
  const auto has_moved = [&](int region) { return pool.list().at(region).nodes.at(0) != address; };
  ASSERT_TRUE(
      eventually([&] { return has_moved(0) || has_moved(1) || has_moved(2) || has_moved(3); }));
  EXPECT_TRUE(has_moved(2));
  EXPECT_TRUE(pool.node(address).under_pressure);
  machine.set_available(1_GiB);
  EXPECT_TRUE(eventually([&] { return !pool.node(address).under_pressure; }));
  for (const Region& region : regions) EXPECT_TRUE(same(read_all(region), data));
}

TEST(Balance, ANewNodeTakesOverSlabsOnlyAsItRampsUp) {
  Cluster cluster(1, 32_MiB);
  Pool pool = connect(cluster.url());
  const Bytes data = random_bytes(28_MiB, 1);
  pool.create("r", data.size()).write(0, data).wait();
  const std::size_t slow = cluster.add_node(32_MiB, "127.0.0.1:0", {"--ramp", "1h"});
  const std::size_t ready = cluster.add_node(32_MiB, "127.0.0.1:0", {"--ramp", "1s"});
  EXPECT_TRUE(eventually([&] { return pool.node(cluster.address(0)).used_bytes < 24_MiB; }));
  EXPECT_NE(pool.node(cluster.address(ready)).slabs, 0);
  EXPECT_EQ(pool.node(cluster.address(slow)).slabs, 0);
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
}

}  // namespace
}  // namespace farspan::test
