// Pool::activity: what nodes count, and who may see it.

#include <numeric>

#include "tenancy/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;

class Watched : public Tenants {
 protected:
  /// Once that many nodes have answered.
  static Activity look(const Pool& pool, std::ptrdiff_t answering) {
    Activity activity;
    EXPECT_TRUE(eventually([&] {
      activity = pool.activity();
      return answering == std::count_if(activity.nodes.begin(), activity.nodes.end(),
                                        [](const auto& node) { return node.problem.empty(); });
    }));
    return activity;
  }

  static NodeActivity at(const Activity& activity, const std::string& address) {
    for (const NodeActivity& node : activity.nodes) {
      if (node.info.address == address) return node;
    }
    throw std::runtime_error(address + " is missing");
  }

  static auto named(const char* name) { return Field(&TenantActivity::name, name); }
};
using WatchedOnTcp = Watched;

INSTANTIATE_TEST_SUITE_P(, Watched, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, WatchedOnTcp, ::testing::Values(Transport::tcp),
                         ::testing::PrintToStringParamName());

TEST_P(Watched, ANodeCountsAllButOneSidedReads) {
  start(1);
  Pool ann = tenant("ann");
  const Region region = filled(ann, "r", random_bytes(3_MiB, 1));
  read_range(region, 0, 2_MiB);
  Store store = ann.store("kv");
  Bytes value = random_bytes(1000, 2);
  ASSERT_TRUE(store.put("key", value) && store.get("key", value));

  const TenantActivity own = look(ann, 1).nodes.at(0).tenants.at(0);
  EXPECT_EQ(own.traffic.writes.bytes, 3_MiB);
  EXPECT_EQ(own.traffic.reads.bytes, is_two_sided(GetParam()) ? 2_MiB : 0);
  EXPECT_EQ(own.traffic.puts.requests, 1);
  EXPECT_EQ(own.traffic.puts.bytes, 1000);
  EXPECT_GE(own.traffic.gets.requests, 1);
  EXPECT_EQ(own.store_keys, 1);
  EXPECT_GE(own.traffic.gets.bytes, is_two_sided(GetParam()) ? 1000 : 0);
  EXPECT_FALSE(store.get("missing", value));
  EXPECT_EQ(look(ann, 1).nodes.at(0).traffic.gets.bytes, own.traffic.gets.bytes);
  EXPECT_GE(own.connections, 2);
}

TEST_P(WatchedOnTcp, SomeRequestsAreTimedAndMostAreNot) {
  start(1);
  Pool ann = tenant("ann");
  const Region region = ann.create("r", kBlock);
  for (int i = 0; i < 610; ++i) read_all(region);
  const Traffic traffic = look(ann, 1).nodes.at(0).traffic;
  EXPECT_EQ(traffic.reads.requests, 610);
  EXPECT_THAT(std::accumulate(traffic.latencies.begin(), traffic.latencies.end(), 0UL),
              ::testing::AllOf(::testing::Ge(10), ::testing::Le(20)));
  EXPECT_GT(traffic.latency_ns, 0);
}

TEST_P(WatchedOnTcp, ATenantSeesItselfAndTotalsAndTheAdministratorAll) {
  Pool ann = tenant("ann");
  Pool bob = tenant("bob");
  ann.create("r", 1_MiB, {.redundancy = "2x"}).write(0, Bytes(1_MiB)).wait();
  bob.create("r", 2_MiB, {.redundancy = "2x"}).write(0, Bytes(2_MiB)).wait();
  for (const NodeActivity& node : look(ann, 2).nodes) {
    ASSERT_THAT(node.tenants, ElementsAre(named("ann")));
    EXPECT_EQ(node.tenants[0].traffic.writes.bytes, 1_MiB);
    EXPECT_EQ(node.traffic.writes.bytes, 3_MiB);
  }
  for (const NodeActivity& node : look(admin(), 2).nodes) {
    ASSERT_THAT(node.tenants, ElementsAre(named("ann"), named("bob"), named("default")));
    EXPECT_EQ(node.tenants[1].traffic.writes.bytes, 2_MiB);
  }
}

TEST_P(WatchedOnTcp, AMoveCountsAsRepairAndAsNoTenantsTraffic) {
  start(1);
  filled(admin(), "r", random_bytes(4_MiB, 1));
  const std::string heir = cluster->address(cluster->add_node(64_MiB));
  admin().drain(cluster->address(0));
  ASSERT_TRUE(eventually([&] { return at(look(admin(), 2), heir).repair_slabs_waiting == 0; }));
  const Activity activity = look(admin(), 2);
  EXPECT_EQ(at(activity, heir).repair_bytes, 4_MiB);
  EXPECT_EQ(at(activity, cluster->address(0)).traffic.reads.bytes, 0);
}

TEST_P(WatchedOnTcp, TheOthersAnswerWhileTheCatalogsHostIsFrozen) {
  start(2);
  look(admin(), 2);
  cluster->node(0).freeze();
  EXPECT_TRUE(
      eventually([&] { return !at(look(admin(), 1), cluster->address(1)).reaches_catalog; }));
  EXPECT_THAT(at(look(admin(), 1), cluster->address(0)).problem, HasSubstr(cluster->address(0)));
  cluster->node(0).resume();
  look(admin(), 2);
}

TEST(Activity, AnEmbeddedPoolHasOneNode) {
  Pool pool = connect("embedded");
  pool.create("r", 1_MiB).write(0, Bytes(1_MiB)).wait();
  const Activity activity = pool.activity();
  ASSERT_EQ(activity.nodes.size(), 1);
  EXPECT_EQ(activity.nodes[0].traffic.writes.bytes, 1_MiB);
}

}  // namespace
}  // namespace farspan::test
