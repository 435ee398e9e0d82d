// What a full store keeps, and how it shares its nodes' memory and disks.

#include <sys/resource.h>

#include "node/node.hpp"
#include "store/fixture.hpp"

namespace farspan::test {
namespace {

constexpr std::size_t kValue = 64_KiB;

TEST_P(StoresOnTcp, APrefixOutlastsWhatFollowsIt) {
  start(1, 8_MiB);
  Store store = connect({.threads = 1}).store("kv");
  const Keys prefix = keys("p", 60);
  put_all(store, prefix, kValue);
  put_all(store, keys("other", 90), kValue);
  const Batch batch = store.exists(views(prefix));
  EXPECT_GT(batch.leading_hits(), 20U);
  EXPECT_LT(batch.leading_hits(), 40U);
  EXPECT_EQ(count(batch.wait(), Status::hit), batch.leading_hits());

  const Keys longer = keys("longer than the store", 200);
  EXPECT_EQ(count(put_all(store, longer, kValue), Status::stored), 200U);
  EXPECT_GT(store.exists(views(longer)).leading_hits(), 100U);
}

TEST_P(StoresOnTcp, ScansLeaveWhatIsReadOften) {
  start(1, 8_MiB);
  Store store = connect().store("kv");
  const Keys hot = keys("hot", 50);
  const Keys once = keys("once", 20);
  put_all(store, hot, kValue);
  put_all(store, once, kValue);
  for (const Keys* each : {&hot, &hot, &once}) get_all(store, *each, kValue);
  put_all(store, keys("never read", 400), kValue);
  EXPECT_EQ(present(store, once), 20U);
  for (int i = 0; i < 40; ++i) {
    const Keys scan = keys("scan" + std::to_string(i) + "-", 10);
    put_all(store, scan, kValue);
    EXPECT_EQ(count(get_all(store, scan, kValue), Status::hit), 10U);
  }
  EXPECT_EQ(present(store, hot), 50U);

  // And a new loop, too long for the room that they leave, takes their place.
  std::size_t hits = 0;
  for (int pass = 0; pass < 6; ++pass) {
    hits = 0;
    for (const std::string& key : keys("loop", 85)) {
      Bytes value(kValue);
      store.get(key, value) ? ++hits : store.put(key, value);
    }
  }
  EXPECT_GT(hits, 70U);
}

TEST_P(StoresOnTcp, PinsHoldForTheirTimeAndAFullStoreSaysSo) {
  start(1, 4_MiB);
  Store store = connect().store("kv");
  const Keys pinned = keys("pinned", 20);
  put_all(store, pinned, kValue);
  EXPECT_EQ(store.pin(views(pinned), 1h).leading_hits(), 20U);
  EXPECT_EQ(store.pin(views({"absent"}), 1s).wait()[0].status, Status::miss);
  put_all(store, keys("flood", 200), kValue);
  EXPECT_EQ(count(get_all(store, pinned, kValue), Status::hit), 20U);

  store.pin(views(keys("flood", 200)), 3s).wait();
  const Bytes value(1_MiB);
  EXPECT_ERROR(no_space, "pinned", store.put("more", value));
  EXPECT_TRUE(eventually(
      [&] { return !throws(ErrorCode::no_space, "", [&] { store.put("more", value); }); }));
  EXPECT_EQ(present(store, pinned), 20U);
}

TEST_P(Stores, NoValueFailsForFragmentation) {
  start(1, 16_MiB);
  Store store = connect().store("kv");
  Keys kept;
  Keys gaps;
  for (const std::string& key : keys("k", 1100)) (key.back() % 2 == 0 ? kept : gaps).push_back(key);
  put_all(store, keys("k", 1100), 12_KiB);
  store.pin(views(kept), 1h).wait();
  store.remove(views(gaps)).wait();
  EXPECT_EQ(put_all(store, {"large"}, 8_MiB)[0].status, Status::stored);
  EXPECT_EQ(get_all(store, {"large"}, 8_MiB)[0].status, Status::hit);
  EXPECT_EQ(count(get_all(store, kept, 12_KiB), Status::hit), kept.size());
}

TEST_P(StoresOnTcp, LargePutsThatWouldFillANodeTogetherTakeTurns) {
  start(1, 32_MiB);
  const Bytes value(12_MiB);
  std::vector<std::jthread> threads;
  for (const std::string& name : keys("thread", 6)) {
    threads.emplace_back([&value, name, store = connect().store("kv")]() mutable {
      for (const std::string& key : keys(name, 3)) EXPECT_NO_THROW(store.put(key, value));
    });
  }
}

TEST_P(StoresOnTcp, ASplitValueOutlastsAScanOnceItIsReadAndIsSpilledWhole) {
  const TemporaryFolder folder(UINT64_MAX);
  Bytes value(129_MiB);
  const Bytes filler(16_MiB);
  for (const bool spills : {false, true}) {
    start(1, spills ? 64_MiB : 256_MiB,
          spills ? Keys{"--spill", folder / "", "--spill-size", "320MiB"} : Keys());
    Store store = connect().store("kv");
    store.put("split", value);
    for (int i = 0; i < 2 && !spills; ++i) EXPECT_TRUE(store.get("split", value));
    for (const std::string& key : keys("k", spills ? 5 : 12)) store.put(key, filler);
    EXPECT_TRUE(store.get("split", value)) << spills;
  }
}

TEST_P(StoresOnTcp, SpilledValuesAreReadWhileAllOfRamIsPinned) {
  const TemporaryFolder folder(UINT64_MAX);
  start(1, 4_MiB, {"--spill", folder / "", "--spill-size", "16MiB"});
  Store store = connect().store("kv");
  const Keys all = keys("k", 150);
  put_all(store, all, kValue);
  store.pin(views(all), 1h).wait();
  // Each would otherwise hold one of the disk's threads for seconds.
  for (int pass = 0; pass < 3; ++pass)
    EXPECT_EQ(count(get_all(store, all, kValue, {.deadline = 20s}), Status::hit), all.size());
}

TEST_P(StoresOnTcp, MemoryPassesBetweenSizesAndStores) {
  start(1, 8_MiB);
  Pool pool = connect();
  int round = 0;
  for (const std::size_t size : {kValue, 500UL, 3000UL, 1_MiB, 20_KiB}) {
    Store store = pool.store(std::to_string(++round % 2));
    const Keys all = keys(std::to_string(round) + "-", 12_MiB / size);
    EXPECT_EQ(count(put_all(store, all, size), Status::stored), all.size());
    EXPECT_GT(present(store, all) * size, 5_MiB) << size;
    EXPECT_LT(present(store, all) * size +
                  (size < 8_KiB ? slab_memory(cluster->node(0).pid(), kStoreMemfd) : 0),
              8_MiB);
  }
}

TEST_P(Stores, BudgetsHold_StoresGiveWayToRegionsAndKeepTheirHottest) {
  start(1, 16_MiB);
  const pid_t node = cluster->node(0).pid();
  Pool pool = connect();
  Store store = pool.store("kv");
  const Keys all = keys("k", 230);
  Keys hot;
  for (std::size_t i = 0; i < all.size(); i += 8) hot.push_back(all[i]);
  put_all(store, all, kValue);
  get_all(store, hot, kValue);
  EXPECT_GT(slab_memory(node, kStoreMemfd), 14_MiB);
  {
    const Region region = pool.create_scratch(12_MiB);
    EXPECT_LE(slab_memory(node) + slab_memory(node, kStoreMemfd), 16_MiB);
    EXPECT_EQ(count(get_all(store, hot, kValue), Status::hit), hot.size());
    store.pin(views(all), 1h).wait();
    const Region rest = pool.create_scratch(3_MiB + 512_KiB);
    EXPECT_LE(slab_memory(node) + slab_memory(node, kStoreMemfd), 16_MiB);
    EXPECT_ERROR(no_space, "regions leave", store.put("k", Bytes(1_MiB)));
  }
  put_all(store, all, kValue);
  EXPECT_EQ(present(store, all), all.size());
}

TEST_P(StoresOnTcp, AMachineThatIsShortOfMemoryGetsItBack) {
  const MadeUpMemory machine;
  NodeSettings settings{{.memory = 32_MiB, .listen = "127.0.0.1:0", .headroom = 100_MiB}};
  settings.system_root = machine.root();
  const node::Node lender(resolve(settings), node::Reach::pool);
  Store store = farspan::connect(lender.self().address, {.transport = GetParam()}).store("kv");
  put_all(store, keys("k", 20), 1_MiB);
  machine.set_available(10_MiB);
  EXPECT_TRUE(eventually([] { return slab_memory(getpid(), kStoreMemfd) == 0; }));
  EXPECT_ERROR(no_space, "short of memory", store.put("k", Bytes(1_MiB)));
  machine.set_available(1_GiB);
  EXPECT_TRUE(eventually([&] { return put_all(store, {"k"}, 1_MiB)[0].ok(); }));
}

TEST_P(Stores, WhatIsEvictedGoesToTheSpillDiskUntilRegionsNeedThat) {
  const TemporaryFolder folder(UINT64_MAX);
  start(1, 4_MiB, {"--spill", folder / "", "--spill-size", "16MiB"});
  Pool pool = connect();
  Store store = pool.store("kv");
  const std::size_t size = 300_KiB + 11;
  const Keys all = keys("k", 45);
  EXPECT_EQ(count(put_all(store, all, size), Status::stored), all.size());
  for (int pass = 0; pass < 3; ++pass)
    EXPECT_EQ(count(get_all(store, all, size), Status::hit), all.size());
  EXPECT_LE(slab_memory(cluster->node(0).pid(), kStoreMemfd), 4_MiB);
  Bytes part(20'000);
  const GetItem range{all[20], {}, {{size - part.size(), part}}};
  EXPECT_EQ(store.get({&range, 1}).leading_hits(), 1U);
  EXPECT_TRUE(same(part, slice(value_of(all[20], size), size - part.size(), part.size())));

  const Region region = pool.create_scratch(14_MiB);
  const std::size_t left = count(get_all(store, all, size), Status::hit);
  EXPECT_GT(left, 5U);
  EXPECT_LT(left * size, 6_MiB);
}

TEST_P(StoresOnTcp, AValueThatIsReadFromTheDiskTwiceReturnsToRam) {
  // The second takes several shelves.
  for (const std::size_t size : {kValue, std::size_t{900_KiB}}) {
    const TemporaryFolder folder(UINT64_MAX);
    start(1, 8_MiB, {"--spill", folder / "", "--spill-size", "16MiB"});
    Store store = connect().store("kv");
    put_all(store, {"first"}, size);
    put_all(store, keys("k", 250), kValue);
    const auto is_in_ram = [&] {
      bool is_found = false;
      const Bytes start = slice(value_of("first", size), 0, 64);
      const auto search = [&](std::span<std::byte> memory) {
        is_found = memmem(memory.data(), memory.size(), start.data(), start.size()) != nullptr;
      };
      tamper(cluster->node(0).pid(), search, kStoreMemfd);
      return is_found;
    };
    EXPECT_EQ(get_all(store, {"first"}, size)[0].status, Status::hit);
    EXPECT_FALSE(is_in_ram());
    EXPECT_EQ(get_all(store, {"first"}, size)[0].status, Status::hit);
    ASSERT_TRUE(eventually(is_in_ram)) << size;
    EXPECT_EQ(get_all(store, {"first"}, size)[0].status, Status::hit);
  }
}

TEST_P(StoresOnTcp, ASpillDiskThatFailsCostsOnlyMisses) {
  const TemporaryFolder folder(UINT64_MAX);
  start(1, 4_MiB, {"--spill", folder / "", "--spill-size", "16MiB"});
  Store store = connect().store("kv");
  const Keys early = keys("early", 100);
  put_all(store, early, kValue);
  const rlimit none{0, RLIM_INFINITY};
  ASSERT_EQ(prlimit(cluster->node(0).pid(), RLIMIT_FSIZE, &none, nullptr), 0);
  const Keys late = keys("late", 100);
  EXPECT_EQ(count(put_all(store, late, kValue), Status::stored), 100U);
  EXPECT_GT(present(store, late), 40U);
  for (const Keys* each : {&early, &late}) {
    const std::vector<KeyResult> results = get_all(store, *each, kValue);
    EXPECT_EQ(count(results, Status::failed), 0U);
    EXPECT_GT(count(results, Status::miss), 0U);
  }
}

}  // namespace
}  // namespace farspan::test
