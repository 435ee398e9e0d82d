// What a node's NIC does by itself, and what it refuses.

#include "cuda_double/nic.hpp"
#include "rdma/fixture.hpp"
#include "rdma/raw_client.hpp"

namespace farspan::test {
namespace {

TEST_F(Rdma, ReadsCompleteWhileTheNodeIsStopped) {
  const Bytes data = random_bytes(6_MiB + 5, 1);
  Pool writer = connect();
  filled(writer, data).close();
  Pool pool = connect({.threads = 2});
  const Region region = pool.open("r");
  ASSERT_TRUE(eventually([&] { return rail_totals(pool).up; }));
  cluster->node(0).freeze();
  EXPECT_TRUE(same(read_all(region), data));
  EXPECT_TRUE(same(read_range(region, 4097, 3), slice(data, 4097, 3)));
  EXPECT_GE(rail_totals(pool).bytes, data.size());
  EXPECT_ERROR(timed_out, "", pool.list(300ms));
}

TEST_F(Rdma, AWriteWithAReadKeyIsRefusedByTheNodesSide) {
  const Bytes data = random_bytes(1_MiB, 2);
  Pool pool = connect();
  const Region region = filled(pool, data);
  RawClient raw(cluster->address(0));
  const protocol::RdmaGrant grant = raw.grant("r");
  ASSERT_EQ(raw.post(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(raw.block(), slice(data, 0, kBlock)));
  raw.fill(0xAB);
  for (const protocol::RdmaRange& range : {grant.blocks, grant.trailers}) {
    EXPECT_THAT(raw.post(IBV_WR_RDMA_WRITE, range),
                ::testing::AnyOf(IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR));
  }
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_F(Rdma, AKeyIsRevokedWhenItsSlabIsFreedAndOpensNoOtherSlab) {
  Pool pool = connect();
  const Region region = filled(pool, random_bytes(1_MiB, 3));
  pool.create("other", 1_MiB).close();
  RawClient raw(cluster->address(0));
  const protocol::RdmaGrant grant = raw.grant("r");
  const protocol::RdmaGrant other = raw.grant("other");
  ASSERT_EQ(raw.post(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_SUCCESS);
  EXPECT_EQ(raw.post(IBV_WR_RDMA_READ, {other.blocks.address, grant.blocks.keys}),
            IBV_WC_REM_ACCESS_ERR);

  const std::uint64_t before = slab_memory(cluster->node(0).pid());
  pool.remove("r");
  ASSERT_TRUE(eventually([&] { return slab_memory(cluster->node(0).pid()) < before; }));
  raw.fill(0);
  EXPECT_EQ(raw.post(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(raw.post(IBV_WR_RDMA_READ, grant.trailers), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(same(raw.block(), Bytes(kBlock)));
  EXPECT_EQ(raw.post(IBV_WR_RDMA_READ, other.blocks), IBV_WC_SUCCESS);
  EXPECT_ERROR(lost, "", read_all(region));
}

TEST_F(Rdma, AKeyIsRevokedWhenItsSlabIsMovedAndReadsFollowIt) {
  const Bytes data = random_bytes(1_MiB, 4);
  Pool pool = connect();
  const Region region = filled(pool, data);
  RawClient raw(cluster->address(0));
  const protocol::RdmaGrant grant = raw.grant("r");
  cluster->add_node(64_MiB);
  pool.drain(cluster->address(0));
  ASSERT_TRUE(eventually([&] { return slab_memory(cluster->node(0).pid()) == 0; }));
  EXPECT_EQ(raw.post(IBV_WR_RDMA_READ, grant.blocks), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = rail_totals(pool).bytes;
    EXPECT_TRUE(same(read_all(region), data));
    return rail_totals(pool).bytes == before + data.size();
  }));
}

TEST_F(Rdma, ARefusedKeySendsNoOtherSlabsReadToTheNodeWhicheverWorkTheNicBlames) {
  for (const bool is_intel : {true, false}) {
    SCOPED_TRACE(is_intel ? "as Intel's NIC" : "as Soft-RoCE");
    const cuda_double::NicRestorer restorer;
    cuda_double::set_intel_nic(is_intel);
    const Bytes data = random_bytes(2_MiB, 6);
    Pool pool = connect({.hedge = 60s, .failover = 60s, .rdma_devices = "client0"});
    Region region = pool.create_scratch(1_MiB);
    region.grow(2_MiB);  // By a second slab.
    region.write(0, data).wait();
    Bytes first(2 * kBlock);
    Bytes second(kBlock);
    const auto bytes_by_rdma = [&] {
      const std::uint64_t before = rail_totals(pool).bytes;
      first.assign(first.size(), {});
      second.assign(second.size(), {});
      region.gather(std::array{ReadItem{0, first}, ReadItem{1_MiB, second}}).wait();
      EXPECT_TRUE(same(first, slice(data, 0, first.size())));
      EXPECT_TRUE(same(second, slice(data, 1_MiB, second.size())));
      return rail_totals(pool).bytes - before;
    };
    EXPECT_TRUE(eventually([&] { return bytes_by_rdma() == first.size() + second.size(); }));
    cuda_double::spoil_read(4);  // Each takes two: its trailers, and then its blocks.
    EXPECT_EQ(bytes_by_rdma(), first.size());
  }
}

TEST_F(Rdma, ASmallReadSendsAllItsRequestsBeforeAnyAnswerComes) {
  const Bytes data = random_bytes(1_MiB, 5);
  Pool pool = connect({.rdma_devices = "client0"});
  const Region region = filled(pool, data);
  cluster->node(0).freeze();
  const Shaping delay("node0", "netem delay 100ms");
  const Capture capture("client0");
  // A busy emulator can take longer between two requests than the delay, but not every time.
  EXPECT_TRUE(eventually([&] {
    static_cast<void>(capture.take());
    EXPECT_TRUE(same(read_range(region, kBlock, kBlock), slice(data, kBlock, kBlock)));
    std::string order;
    for (const Capture::Packet& packet : capture.take()) order += packet.is_outgoing ? '>' : '<';
    return order == ">><<";
  }));
}

}  // namespace
}  // namespace farspan::test
