// What tenants may take of the pool's memory.

#include <future>

#include "tenancy/fixture.hpp"

namespace farspan::test {
namespace {

std::uint64_t quota_used(const Pool& pool) { return pool.status().tenants.at(0).used_bytes; }

void flood(Store& store, const std::string& prefix, std::size_t count) {
  const Bytes value(64_KiB);
  for (std::size_t i = 0; i < count; ++i) store.put(prefix + std::to_string(i), value);
}

std::size_t kept(Store& store, const std::string& prefix, std::size_t count) {
  std::size_t found = 0;
  for (std::size_t i = 0; i < count; ++i)
    found += store.size_of(prefix + std::to_string(i)) ? 1 : 0;
  return found;
}

TEST_P(TenantsOnTcp, BudgetsHold_AQuotaUnderConcurrentCreation) {
  start(3);
  const Pool first = tenant("ann", {.quota = 20_MiB});
  std::vector<std::future<int>> clients;
  clients.reserve(9);
  for (std::size_t client = 0; client < 9; ++client) {
    clients.push_back(std::async(std::launch::async, [&, client] {
      Pool pool = farspan::connect(cluster->url(client % 3), {.token_file = folder / "ann"});
      int made = 0;
      for (int i = 0; i < 4; ++i) {
        try {
          pool.create(std::to_string(client) + "-" + std::to_string(i), 1_MiB,
                      {.redundancy = "2x"});
          ++made;
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::no_space);
          EXPECT_THAT(error.what(), ::testing::HasSubstr("quota of 20 MiB"));
        }
      }
      return made;
    }));
  }
  int made = 0;
  for (auto& client : clients) made += client.get();
  EXPECT_EQ(made, 10);
  EXPECT_EQ(quota_used(first), 20_MiB);
  EXPECT_LT(used_bytes(first), 21_MiB);
  for (const RegionInfo& region : first.list()) Pool(first).remove(region.name);
  EXPECT_EQ(quota_used(first), 0);
}

TEST_P(TenantsOnTcp, AQuotaFollowsGrowthPublicationAndTheEndOfScratch) {
  start(3);
  Pool pool = tenant("ann", {.quota = 6_MiB});
  {
    Region scratch = pool.create_scratch(1_MiB, {.redundancy = "2+1"});
    EXPECT_EQ(quota_used(pool), 1536_KiB);
    // The room that it would keep spare must not stand in the way.
    for (std::uint64_t size = 1_MiB; size <= 4_MiB; size += 128_KiB) scratch.grow(size);
    EXPECT_ERROR(no_space, "quota", scratch.grow(4_MiB + 1));
    EXPECT_EQ(quota_used(pool), 6_MiB);
  }
  EXPECT_EQ(quota_used(pool), 0);
  Region region = pool.create_scratch(1);
  region.grow(2 * kBlock);
  region.publish("r");
  EXPECT_EQ(quota_used(pool), 2 * kBlock);

  // One that the pool has no room for leaves nothing behind either.
  admin().change_tenant("ann", {.quota = 1_TiB});
  EXPECT_ERROR(no_space, "add a node", pool.create("huge", 1_GiB));
  admin().change_tenant("ann", {.quota = kBlock});
  EXPECT_ERROR(no_space, "0 B of its quota", pool.create("more", 1));
  EXPECT_EQ(quota_used(pool), 2 * kBlock);
  EXPECT_TRUE(same(read_all(region), Bytes(2 * kBlock)));
}

TEST_P(TenantsOnTcp, BudgetsHold_StoresHaveWhatRegionsLeaveOfAQuota) {
  start(2, 32_MiB);
  Pool pool = tenant("ann", {.quota = 16_MiB});
  Store store = pool.store("kv");
  const std::size_t count = 400;
  flood(store, "k", count);
  const auto store_memory = [&] {
    return slab_memory(cluster->node(0).pid(), "farspan-store") +
           slab_memory(cluster->node(1).pid(), "farspan-store");
  };
  EXPECT_GT(kept(store, "k", count) * 64_KiB, 12_MiB);
  EXPECT_LE(store_memory(), 16_MiB);
  pool.create("r", 12_MiB);
  EXPECT_LE(store_memory(), 4_MiB);
  pool.create("rest", 4_MiB);
  EXPECT_EQ(store_memory(), 0);
  EXPECT_ERROR(no_space, "quota", store.put("k", Bytes(64_KiB)));
  pool.remove("r");
  EXPECT_TRUE(eventually(
      [&] { return !throws(ErrorCode::no_space, "", [&] { store.put("k", Bytes(64_KiB)); }); }));
}

TEST_P(TenantsOnTcp, StoresShareANodeByWeightAndUseWhatOthersLeave) {
  start(1, 32_MiB);
  Store light = tenant("ann").store("kv");
  Store heavy = tenant("bob", {.weight = 3}).store("kv");
  const std::size_t count = 600;
  flood(light, "first", count);
  EXPECT_GT(kept(light, "first", count), 450);
  // Pins hold no more than a tenant's share.
  for (std::size_t i = 0; i < count; ++i) {
    const std::string key = "first" + std::to_string(i);
    const std::string_view view = key;
    light.pin({&view, 1}, 1h).wait();
  }
  flood(heavy, "k", count);
  EXPECT_NEAR(kept(heavy, "k", count), 375, 25);
  EXPECT_NEAR(kept(light, "first", count), 125, 25);
  // Nor does a scan push out another's share.
  light = connect({.token_file = folder / "ann"}).store("other");
  admin().change_tenant("ann", {.weight = 3});
  flood(light, "second", count);
  EXPECT_NEAR(kept(heavy, "k", count), 250, 25);
  EXPECT_LE(slab_memory(cluster->node(0).pid(), "farspan-store"), 32_MiB);

  admin().create("regions come first", 24_MiB);
  EXPECT_LE(slab_memory(cluster->node(0).pid(), "farspan-store"), 8_MiB);
  EXPECT_NEAR(kept(heavy, "k", count), 56, 16);
}

TEST_P(TenantsOnTcp, ADrainHandsEachTenantsValuesToItsOwnStore) {
  start(2);
  const Bytes ann_value = random_bytes(20_KiB, 1);
  const Bytes bob_value = random_bytes(20_KiB, 2);
  Store ann = tenant("ann").store("kv");
  Store bob = tenant("bob").store("kv");
  for (int i = 0; i < 20; ++i) {
    ann.put(std::to_string(i), ann_value);
    bob.put(std::to_string(i), bob_value);
  }
  admin().drain(cluster->address(1));
  cluster->node(1).wait(SIGTERM);
  Bytes back(20_KiB);
  ann = connect({.token_file = folder / "ann"}).store("kv");
  bob = connect({.token_file = folder / "bob"}).store("kv");
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(ann.get(std::to_string(i), back) && same(back, ann_value));
    EXPECT_TRUE(bob.get(std::to_string(i), back) && same(back, bob_value));
  }
}

}  // namespace
}  // namespace farspan::test
