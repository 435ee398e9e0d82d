// Nodes that come, go, die and freeze.

#include "store/fixture.hpp"

namespace farspan::test {
namespace {

constexpr std::size_t kSize = 20_KiB;

/// The first node hosts the catalog, and holds no values.
StoreOptions on_holders(unsigned copies) { return {.copies = copies, .label = "holder"}; }

TEST_P(Stores, EveryWaitEnds_ADeadOrFrozenNodeFailsOnlyItsKeysByName) {
  start_with_holders(3, {"--node-timeout", "60"});
  Store store = connect({.timeout = 1s * slowdown()}).store("kv", on_holders(1));
  const Keys all = keys("k", 90);
  put_all(store, all, kSize);
  const auto expect_only_its_keys = [&](const std::vector<KeyResult>& results, ErrorCode code) {
    EXPECT_GT(count(results, Status::failed), 5U);
    EXPECT_GT(count(results, Status::hit), 35U);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (results[i].ok()) continue;
      EXPECT_TRUE(has_failed(results[i], code, cluster->address(2)));
      EXPECT_TRUE(has_failed(results[i], code, '"' + all[i] + '"'));
    }
  };
  cluster->node(2).freeze();
  expect_only_its_keys(get_all(store, all, kSize), ErrorCode::timed_out);
  expect_only_its_keys(put_all(store, all, kSize, {.deadline = 1s * slowdown()}),
                       ErrorCode::timed_out);
  // It is not waited for again until it has answered.
  expect_only_its_keys(get_all(store, all, kSize, {.deadline = 1h}), ErrorCode::timed_out);
  cluster->node(2).resume();
  EXPECT_TRUE(
      eventually([&] { return count(get_all(store, all, kSize), Status::hit) == all.size(); }));
  cluster->node(2).freeze();
  const Batch stuck = store.exists(views(all), {.deadline = 1h});
  EXPECT_FALSE(stuck.wait_for(800ms * slowdown()));
  stuck.cancel();
  expect_only_its_keys(stuck.wait(), ErrorCode::cancelled);
  cluster->node(2).kill();
  expect_only_its_keys(get_all(store, all, kSize), ErrorCode::unavailable);

  // It comes back empty, and takes the same keys.
  cluster->restart(2);
  EXPECT_TRUE(eventually([&] { return count(get_all(store, all, kSize), Status::failed) == 0; }));
  EXPECT_GT(count(put_all(store, all, kSize), Status::hit), 35U);
  EXPECT_EQ(present(store, all), all.size());
}

TEST_P(StoresOnTcp, AFrozenNodeWithMuchToTakeHoldsUpNoOther) {
  start_with_holders(2, {"--node-timeout", "60"});
  Store store = connect({.threads = 1}).store("kv", on_holders(1));
  cluster->node(1).freeze();
  const Keys all = keys("k", 60);
  const std::vector<KeyResult> results = put_all(store, all, 1_MiB, {.deadline = 3s});
  EXPECT_GT(count(results, Status::stored), 15U);
  for (const KeyResult& result : results)
    EXPECT_TRUE(result.ok() || has_failed(result, ErrorCode::timed_out, cluster->address(1)));
}

TEST_P(Stores, CopiesOutliveANodeThatFreezesOrDies) {
  start_with_holders(3, {"--node-timeout", "60"});
  Store store = connect().store("kv", on_holders(2));
  const Keys all = keys("k", 60);
  for (const KeyResult& result : put_all(store, all, kSize)) EXPECT_EQ(result.copies, 2U);
  cluster->node(1).freeze();
  EXPECT_EQ(count(get_all(store, all, kSize), Status::hit), all.size());
  EXPECT_EQ(count(get_all(store, keys("absent", 20), kSize), Status::miss), 20U);
  cluster->node(1).kill();
  EXPECT_EQ(present(store, all), all.size());
  const std::vector<KeyResult> later = put_all(store, keys("later", 30), kSize);
  EXPECT_EQ(count(later, Status::stored), 30U);
  EXPECT_TRUE(std::any_of(later.begin(), later.end(),
                          [](const KeyResult& each) { return each.copies == 1; }));
  store.remove(views(all)).wait();
  EXPECT_EQ(present(store, all), 0U);
}

TEST_P(StoresOnTcp, APutWaitsWhileAllItsNodesPause) {
  start_with_holders(2, {"--node-timeout", "60"});
  Store store = connect({.failover = 100ms}).store("kv", on_holders(2));
  for (const std::size_t node : {1, 2}) cluster->node(node).freeze();
  const Bytes value(kSize);
  const PutItem item{"k", {value}};
  const Batch batch = store.put({&item, 1});
  EXPECT_FALSE(batch.wait_for(500ms));
  cluster->node(1).resume();
  EXPECT_EQ(batch.wait()[0].copies, 1U);
}

TEST_P(StoresOnTcp, ADrainKeepsAValueWhoseOtherCopyWasLost) {
  start_with_holders(2, {});
  Pool pool = connect();
  Store store = pool.store("kv", on_holders(2));
  const Keys all = keys("k", 50);
  put_all(store, all, kSize);
  cluster->restart(1);
  pool.drain(cluster->address(2));
  EXPECT_EQ(count(get_all(store, all, kSize), Status::hit), all.size());
}

TEST_P(StoresOnTcp, AddingOrLosingANodeDisturbsOnlyItsShare) {
  start_with_holders(4, {"--node-timeout", "2"});
  Store store = connect().store("kv", on_holders(1));
  const Keys all = keys("k", 4000);
  put_all(store, all, 10);
  add_holder();
  ASSERT_TRUE(eventually([&] { return present(store, all) != all.size(); }));
  EXPECT_NEAR(count(put_all(store, all, 10), Status::stored), 800, 150);
  cluster->node(1).kill();
  ASSERT_TRUE(eventually([&] { return count(get_all(store, all, 10), Status::failed) == 0; }));
  EXPECT_NEAR(present(store, all), 3200, 150);
}

TEST_P(StoresOnTcp, ADrainHandsValuesOverAndNoneIsMissedMeanwhile) {
  const TemporaryFolder folder(UINT64_MAX);
  start_with_holders(2, {"--drain-timeout", "60"});
  const std::size_t spilling =
      cluster->add_node(4_MiB, "127.0.0.1:0",
                        {"--labels", "holder", "--spill", folder / "", "--spill-size", "32MiB"});
  Pool pool = connect();
  Store store = pool.store("kv", on_holders(1));
  Store copied = pool.store("copied", on_holders(2));
  Store lodged = pool.store("lodged", {.label = cluster->address(spilling)});
  const Keys small = keys("small", 3000);
  const Keys large = keys("large", 120);
  put_all(store, large, 300_KiB);
  // These push its share of the others to its disk, and have nowhere to go.
  put_all(lodged, keys("k", 20), 300_KiB);
  for (Store* each : {&store, &copied}) put_all(*each, small, 10);

  std::atomic<bool> is_over = false;
  std::thread reader([&] {
    while (!is_over && !HasFailure()) {
      EXPECT_EQ(count(get_all(store, small, 10), Status::hit), small.size());
      EXPECT_EQ(present(store, large), large.size());
      std::this_thread::sleep_for(20ms);
    }
  });
  pool.drain(cluster->address(spilling));
  EXPECT_EQ(pool.node(cluster->address(spilling)).store_keys, 0U);
  is_over = true;
  reader.join();
  for (const KeyResult& result : copied.pin(views(small), 1s).wait()) ASSERT_EQ(result.copies, 2U);

  EXPECT_EQ(cluster->node(1).wait(SIGTERM), 0);
  EXPECT_TRUE(eventually([&] { return present(store, small) == small.size(); }));
  EXPECT_EQ(count(get_all(store, large, 300_KiB), Status::hit), large.size());
  EXPECT_EQ(cluster->node(0).wait(SIGKILL), 128 + SIGKILL);
  // Keys need no catalog.
  EXPECT_EQ(count(get_all(store, small, 10), Status::hit), small.size());
  cluster->node(2).kill();
}

}  // namespace
}  // namespace farspan::test
