// What one tenant's queue pairs can do with another's keys and ids.

#include <fstream>

#include "protocol/stores.hpp"
#include "rdma/fixture.hpp"
#include "rdma/raw_client.hpp"
#include "tenancy/line.hpp"

namespace farspan::test {
namespace {

/// Ann has a region and a store.
class RdmaTenants : public Rdma {
 protected:
  using Type = protocol::Type;

  void SetUp() override {
    Rdma::SetUp();
    std::ofstream(folder / "secret") << std::string(40, 's');
    cluster.emplace(1, 16_MiB, std::vector<std::string>{"--secret-file", folder / "secret"});
    admin = connect({.secret_file = folder / "secret"});
    for (const char* name : {"ann", "bob"}) std::ofstream(folder / name) << admin->add_tenant(name);
    pool = connect({.token_file = folder / "ann"});
    region = filled(*pool, data);
    ann.emplace(cluster->address(0), access_of("ann"));
    bob.emplace(cluster->address(0), access_of("bob"));
    record = ann->open("r");
    slab = record.extents.at(0).slabs.at(0).id;
    const protocol::StoreRequest request{.store = {.name = "kv"}, .creates = true};
    store = protocol::decode<protocol::StoreReply>(ann->call({Type::store_open, encode(request)}))
                .store.id;
  }

  [[nodiscard]] transport::Access access_of(const std::string& name) const {
    return {[own = protocol::Credential::read_token(folder / name)] { return own; }, true};
  }

  /// Where the first block of a new value of Ann's lies.
  protocol::RdmaRange place_of_a_value() {
    const std::string_view value = transport::text_of(data).substr(0, 16_KiB);
    ann->call({Type::value_put, value_payload(store, "large", value)});
    protocol::ValueRequest request = value_request(store, "large", value.size());
    request.flags = protocol::ValueRequest::kLocate;
    EXPECT_EQ(bob->call({Type::value_get, raw_text(request)}), raw_text(protocol::ValueFacts{}));
    const std::string reply = ann->call({Type::value_get, raw_text(request)})
                                  .substr(sizeof(protocol::ValueFacts) + request.sum_bytes());
    protocol::ValueLocation place;
    std::uint32_t key = 0;
    reply.copy(reinterpret_cast<char*>(&place), sizeof place);
    reply.copy(reinterpret_cast<char*>(&key), sizeof key, sizeof place);
    return {place.address, {key}};
  }

  const Bytes data = random_bytes(64_KiB, 1);
  TemporaryFolder folder;
  std::optional<Pool> admin, pool;
  std::optional<Region> region;
  std::optional<RawClient> ann, bob;
  protocol::RegionRecord record;
  std::uint64_t slab = 0;
  std::uint64_t store = 0;
};

TEST_F(RdmaTenants, TenantsAreApart_AKeyOpensNothingToAnothersQueuePair) {
  EXPECT_ERROR(lost, "removed or moved", bob->grant(slab));
  const protocol::RdmaGrant grant = ann->grant(slab);
  for (const protocol::RdmaRange& range : {grant.blocks, place_of_a_value()}) {
    EXPECT_EQ(bob->post(IBV_WR_RDMA_READ, range), IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(same(bob->block(), Bytes(kBlock)));
    ann->fill(0);
    EXPECT_EQ(ann->post(IBV_WR_RDMA_READ, range), IBV_WC_SUCCESS);
    EXPECT_TRUE(same(ann->block(), slice(data, 0, kBlock)));
  }
}

TEST_F(RdmaTenants, TenantsAreApart_AQueuePairWritesAndPutsOnlyWhatIsItsTenants) {
  pool->share("r", "bob");
  const std::string bytes(kBlock, 'b');
  for (RawClient* client : {&*ann, &*bob}) client->fill('b');
  // A pull has the client's source first, and leaves out the bytes.
  const auto send = [&](RawClient& client, const protocol::Header& header, const std::string& all) {
    const bool pulls = header.type == Type::pull || header.type == Type::value_pull;
    return client.send(
        header, pulls ? raw_text(client.source()) + all.substr(0, all.size() - kBlock) : all);
  };
  for (const Type type : {Type::write, Type::pull}) {
    const std::uint32_t block = type == Type::write ? 0 : 1;
    const protocol::Header header{
        .type = type, .epoch = record.epoch, .slab = slab, .block = block, .blocks = 1};
    const std::string write = stamped_blocks(bytes, {record.id, 0, block}, {record.epoch, 999});
    EXPECT_ERROR(lost, "removed or moved", send(*bob, header, write));
    EXPECT_TRUE(same(read_range(*region, block * kBlock, 9), slice(data, block * kBlock, 9)));
    send(*ann, header, write);
    EXPECT_EQ(transport::text_of(read_range(*region, block * kBlock, kBlock)), bytes);
  }
  for (const Type type : {Type::value_put, Type::value_pull}) {
    const std::string key = std::to_string(static_cast<int>(type));
    const protocol::Header header{
        .type = type, .slab = codec::name_entry(0, "ann").seed, .blocks = 1};
    for (RawClient* client : {&*bob, &*ann}) {
      send(*client, header, value_payload(store, key, bytes));
      EXPECT_EQ(ann->call({Type::value_get, raw_text(value_request(store, key, kBlock))})
                    .ends_with(bytes),
                client == &*ann);
    }
  }
}

TEST_F(RdmaTenants, TenantsAreApart_AReadersKeyEndsWithTheSharing) {
  const protocol::RdmaGrant own = ann->grant(slab);
  pool->share("r", "bob");
  const protocol::RdmaGrant lent = bob->grant(slab);
  EXPECT_EQ(bob->post(IBV_WR_RDMA_READ, own.blocks), IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(bob->post(IBV_WR_RDMA_WRITE, lent.blocks),
              ::testing::AnyOf(IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR));
  ASSERT_EQ(bob->post(IBV_WR_RDMA_READ, lent.blocks), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(bob->block(), slice(data, 0, kBlock)));
  pool->unshare("r", "bob");
  EXPECT_TRUE(eventually(
      [&] { return bob->post_again(IBV_WR_RDMA_READ, lent.blocks) == IBV_WC_REM_ACCESS_ERR; }));
  EXPECT_ERROR(lost, "", bob->grant(slab));
  EXPECT_EQ(ann->post(IBV_WR_RDMA_READ, own.blocks), IBV_WC_SUCCESS);
}

TEST_F(RdmaTenants, RevokingATokenEndsItsQueuePairs) {
  const protocol::RdmaGrant grant = ann->grant(slab);
  region->close();
  ASSERT_EQ(ann->post(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_SUCCESS);
  admin->revoke_token("bob");
  ASSERT_EQ(ann->post_again(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_SUCCESS);
  admin->revoke_token("ann");
  EXPECT_TRUE(eventually(
      [&] { return ann->post_again(IBV_WR_RDMA_READ, grant.blocks) != IBV_WC_SUCCESS; }));
  EXPECT_ERROR(denied, "revoked", ann->post(IBV_WR_RDMA_READ, grant.blocks));
}

}  // namespace
}  // namespace farspan::test
