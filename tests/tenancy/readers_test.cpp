// Whose names a tenant sees, and regions that are shared with it.

#include "tenancy/lines.hpp"

namespace farspan::test {
namespace {

const OpenOptions kOfAnn{.owner = "ann"};

std::vector<std::string> names_in(const PoolStatus& status) {
  std::vector<std::string> names;
  names.reserve(status.regions.size());
  for (const RegionInfo& each : status.regions) names.push_back(each.tenant + "/" + each.name);
  for (const StoreInfo& each : status.stores) names.push_back(each.tenant + ":" + each.name);
  for (const TenantInfo& each : status.tenants) names.push_back(each.name);
  return names;
}

TEST_P(Tenants, TenantsAreApart_EachHasNamesOfItsOwn) {
  std::vector pools{tenant("ann"), tenant("bob"), admin()};
  for (std::size_t i = 0; i < pools.size(); ++i) {
    filled(pools[i], "r", random_bytes(100_KiB, i));
    EXPECT_TRUE(pools[i].store("kv").put("key", random_bytes(100_KiB, i)));
  }
  using ::testing::ElementsAre;
  EXPECT_THAT(names_in(pools[1].status()), ElementsAre("bob/r", "bob:kv", "bob"));
  EXPECT_THAT(names_in(admin().status()), ElementsAre("ann/r", "bob/r", "default/r", "ann:kv",
                                                      "bob:kv", "default:kv", "ann", "bob"));
  EXPECT_ERROR(not_found, "no such region", admin().open("r", kOfAnn));
  EXPECT_ERROR(denied, "administrator", pools[0].drain(cluster->address(1)));
  EXPECT_ERROR(denied, "administrator", pools[0].rotate_token("ann", 0s));
  for (std::size_t i = 0; i < pools.size(); ++i) {
    Bytes value(100_KiB);
    EXPECT_TRUE(pools[i].store("kv").get("key", value) && same(value, random_bytes(100_KiB, i)));
    EXPECT_TRUE(same(read_all(pools[i].open("r")), value));
    EXPECT_EQ(pools[i].list().size(), 1);
    pools[i].remove("r");
    pools[i].remove_store("kv");
  }
}

TEST_P(Tenants, TenantsAreApart_ButForARegionWhileItIsShared) {
  const Bytes data = random_bytes(2_MiB + 3, 1);
  Pool ann = tenant("ann");
  Pool bob = tenant("bob");
  Pool cat = tenant("cat");
  filled(ann, "r", data);
  EXPECT_ERROR(not_found, "no such region", bob.open("r", kOfAnn));
  EXPECT_ERROR(not_found, "no tenant", ann.share("r", "dan"));
  ann.share("r", "bob");
  const Region shared = bob.open("r", kOfAnn);
  EXPECT_TRUE(same(read_all(shared), data));
  for (const Path& path : bob.paths()) EXPECT_EQ(path.transport, GetParam());
  EXPECT_THAT(names_in(bob.status()), ::testing::ElementsAre("ann/r", "bob"));
  EXPECT_THAT(ann.list().at(0).readers, ::testing::ElementsAre("bob"));

  EXPECT_ERROR(denied, "reading only", bob.open("r", {.mode = Mode::write, .owner = "ann"}));
  EXPECT_ERROR(not_found, "no such region", bob.remove("r"));
  EXPECT_ERROR(not_found, "no such region", bob.share("r", "cat"));
  EXPECT_ERROR(not_found, "no such region", cat.open("r", kOfAnn));

  ann.unshare("r", "bob");
  EXPECT_ERROR(not_found, "no such region", bob.open("r", kOfAnn));
  EXPECT_TRUE(eventually([&] { return !!throws(ErrorCode::lost, "", [&] { read_all(shared); }); }));
  EXPECT_TRUE(same(read_all(ann.open("r")), data));
}

TEST_P(Tenants, SharingSurvivesRepair) {
  const Bytes data = random_bytes(1_MiB, 2);
  start_with_holders(2,
                     {"--secret-file", secret, "--node-timeout", slowdown() == 1 ? "2s" : "10s"});
  Pool ann = tenant("ann");
  Pool bob = tenant("bob");
  held(ann, "r", data, "2x");
  ann.share("r", "bob");
  const Region shared = bob.open("r", kOfAnn);
  add_holder();
  cluster->node(1).kill();
  ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(ann); }, 60s * slowdown()));
  cluster->node(2).kill();
  EXPECT_TRUE(same(read_all(bob.open("r", kOfAnn)), data));
  EXPECT_TRUE(same(read_all(shared), data));
}

TEST_P(TenantLines, TenantsAreApart_AReaderCanOnlyRead) {
  using protocol::RegionRequest;
  using protocol::Type;
  start(1);
  Pool pool = tenant("ann");
  for (const char* reader : {"bob", "cat"}) file(reader, admin().add_tenant(reader));
  Region region = pool.create("r", kBlock);
  region.write(0, marked(kBlock)).wait();
  for (const char* reader : {"bob", "cat"}) pool.share("r", reader);
  Line ann = dial("ann");
  Line bob = dial("bob");
  const protocol::RegionRecord record = record_of(ann, "r");
  const std::uint64_t slab = record.extents.at(0).slabs.at(0).id;
  const protocol::Header read{.type = Type::read, .slab = slab, .blocks = 1};
  EXPECT_TRUE(has_mark(bob.call(read)));

  const RegionRequest request{.session = 1,
                              .region = record.id,
                              .name = "r",
                              .lease = record.lease,
                              .doubted = {slab},
                              .torn = true,
                              .other = "ann"};
  const auto view = bob.ask<protocol::RegionReply>(Type::revise, request).region;
  EXPECT_TRUE(view.lease == 0 && view.writer == 0 && view.sharing.readers.empty());
  EXPECT_TRUE(bob.ask<PoolStatus>(Type::status, request).regions.at(0).readers.empty());
  for (const Type type : {Type::open, Type::grow, Type::publish, Type::remove})
    EXPECT_ERROR(denied, "reading only", bob.call({.type = type}, encode(request)));
  bob.call({.type = Type::release}, encode(request));
  const protocol::Header write{.type = Type::write, .epoch = 1, .slab = slab, .blocks = 1};
  const std::string block = stamped_blocks(std::string(kBlock, 'b'), {record.id, 0, 0}, {1, 99});
  EXPECT_ERROR(lost, "", bob.call(write, block));
  EXPECT_EQ(encode(record_of(ann, "r")), encode(record));
  EXPECT_TRUE(has_mark(ann.call(read)));

  pool.unshare("r", "bob");
  EXPECT_TRUE(eventually([&] { return !!throws(ErrorCode::lost, "", [&] { bob.call(read); }); }));
  EXPECT_ERROR(lost, "", bob.call({.type = Type::map, .slab = slab}));
  EXPECT_TRUE(has_mark(dial("cat").call(read)));
  ann.call(write, block);
}

}  // namespace
}  // namespace farspan::test
