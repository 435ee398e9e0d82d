// What a node's NIC does by itself, and what it refuses.

#include "protocol/encoding.hpp"
#include "rdma/fixture.hpp"
#include "transport/caller.hpp"
#include "transport/rdma/memory.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::test {
namespace {

namespace rdma = transport::rdma;
using protocol::Type;
using rdma::verbs;

/// A client that posts whatever it is told to, on rail 0.
class RawClient {
 public:
  explicit RawClient(const std::string& address)
      : node_(transport::Endpoint::tcp(address, 0, 10s)) {}

  protocol::RdmaGrant grant(const std::string& region) {
    const auto opened = protocol::decode<protocol::RegionReply>(
        caller_.call(node_, {Type::open, encode(protocol::RegionRequest{.name = region})}));
    const std::uint64_t slab = opened.region.extents.at(0).slabs.at(0).id;
    return protocol::decode<protocol::RdmaGrant>(
        caller_.call(node_, {.type = Type::rdma_grant, .header = {.slab = slab}}));
  }

  /// Of one block, between `block()` and the start of the range. Each has a new queue pair.
  ibv_wc_status post(ibv_wr_opcode opcode, const protocol::RdmaRange& range) {
    const rdma::Owned<ibv_cq, &rdma::Verbs::destroy_cq> queue(
        verbs().create_cq(nic().adapter->context.get(), 4, nullptr, nullptr, 0));
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = queue.get();
    shape.qp_type = IBV_QPT_RC;
    shape.cap = {1, 1, 1, 1, 0};
    const rdma::Owned<ibv_qp, &rdma::Verbs::destroy_qp> pair(
        verbs().create_qp(static_cast<const rdma::Domain&>(fabric_).of(*nic().adapter), &shape));
    join(*pair);
    ibv_sge part{reinterpret_cast<std::uintptr_t>(memory_.data()), kBlock,
                 memory_.keys().local_key(nic())};
    ibv_send_wr work{};
    work.sg_list = &part;
    work.num_sge = 1;
    work.opcode = opcode;
    work.send_flags = IBV_SEND_SIGNALED;
    work.wr.rdma = {range.address, range.keys.at(0)};
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(pair.get(), &work, &refused), 0);
    ibv_wc outcome{};
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(queue.get(), 1, &outcome) == 1; }));
    return outcome.status;
  }

  [[nodiscard]] Bytes block() const { return {memory_.data(), memory_.data() + kBlock}; }
  void fill(unsigned char value) const { std::memset(memory_.data(), value, kBlock); }

 private:
  [[nodiscard]] const rdma::Nic& nic() const { return fabric_.nics().front(); }

  void join(ibv_qp& pair) {
    const auto offer =
        protocol::decode<protocol::RdmaOffer>(caller_.call(node_, {Type::rdma_offer}));
    const rdma::Pairing way = rdma::pair_nics(fabric_.describe(), offer.nics, 0).at(0).at(0);
    const protocol::RdmaConnect request{
        .gid = way.remote_gid,
        .client = {.gid = way.local_gid, .number = pair.qp_num, .mtu = 4096, .reads = 1}};
    const protocol::RdmaEnd other = protocol::decode<protocol::RdmaAccept>(
                                        caller_.call(node_, {Type::rdma_connect, encode(request)}))
                                        .node;
    ibv_qp_attr next{};
    next.port_num = next.ah_attr.port_num = 1;
    next.path_mtu = IBV_MTU_4096;
    next.dest_qp_num = other.number;
    next.rq_psn = other.first_sequence;
    next.max_rd_atomic = next.max_dest_rd_atomic = 1;
    next.timeout = 18;
    next.retry_cnt = 3;
    next.ah_attr.is_global = 1;
    next.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(rdma::parse_gid(other.gid));
    next.ah_attr.grh.sgid_index = nic().index_of(way.local_gid);
    next.ah_attr.grh.hop_limit = 1;
    const auto move_to = [&](ibv_qp_state state, int fields) {
      next.qp_state = state;
      EXPECT_EQ(verbs().modify_qp(&pair, &next, IBV_QP_STATE | fields), 0);
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
  }

  transport::Endpoint node_;
  transport::Caller caller_{{.timeout = 60s}};
  rdma::Fabric fabric_{"client0"};
  rdma::Pinned memory_{fabric_, kBlock};
};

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
