#include "rdma/raw_client.hpp"

#include <bit>

#include "protocol/encoding.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::test {

namespace rdma = transport::rdma;
using protocol::Type;
using rdma::verbs;

RawClient::RawClient(const std::string& address, transport::Access access)
    : node_(transport::Endpoint::tcp(address, 0, 10s)),
      caller_({.timeout = 60s, .access = std::move(access)}) {}

protocol::RegionRecord RawClient::open(const std::string& region) {
  return protocol::decode<protocol::RegionReply>(
             call({Type::open, encode(protocol::RegionRequest{.name = region})}))
      .region;
}

protocol::RdmaGrant RawClient::grant(std::uint64_t slab) {
  return protocol::decode<protocol::RdmaGrant>(
      call({.type = Type::rdma_grant, .header = {.slab = slab}}));
}

ibv_wc_status RawClient::post(ibv_wr_opcode opcode, const protocol::RdmaRange& range) {
  renew_pair();
  return post_again(opcode, range);
}

ibv_wc_status RawClient::post_again(ibv_wr_opcode opcode, const protocol::RdmaRange& range) {
  ibv_sge own = part(0, kBlock);
  ibv_send_wr work{};
  work.sg_list = &own;
  work.num_sge = 1;
  work.opcode = opcode;
  work.send_flags = IBV_SEND_SIGNALED;
  work.wr.rdma = {range.address, range.keys.at(0)};
  ibv_send_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_send(pair_.get(), &work, &refused), 0);
  return await_completion();
}

std::string RawClient::send(const protocol::Header& header, std::string_view payload) {
  renew_pair();
  ibv_sge room = part(kBlock, kBlock);
  ibv_recv_wr offer{};
  offer.sg_list = &room;
  offer.num_sge = 1;
  ibv_recv_wr* unwanted = nullptr;
  EXPECT_EQ(ibv_post_recv(pair_.get(), &offer, &unwanted), 0);

  std::memcpy(memory_.data() + 2 * kBlock, &header, sizeof header);
  std::memcpy(memory_.data() + 2 * kBlock + sizeof header, payload.data(), payload.size());
  ibv_sge message = part(2 * kBlock, sizeof header + payload.size());
  ibv_send_wr work{};
  work.sg_list = &message;
  work.num_sge = 1;
  work.opcode = IBV_WR_SEND;
  ibv_send_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_send(pair_.get(), &work, &refused), 0);
  if (await_completion() != IBV_WC_SUCCESS) throw std::runtime_error("the queue pair has failed");

  protocol::Header reply;
  std::memcpy(&reply, memory_.data() + kBlock, sizeof reply);
  std::string text(
      transport::text_of({memory_.data() + kBlock + sizeof reply, reply.payload_bytes}));
  if (reply.status != 0) throw Error(static_cast<ErrorCode>(reply.status), text);
  return text;
}

protocol::PullSource RawClient::source() const {
  return {part(0, kBlock).addr, memory_.keys().remote_key(nic()), codec::kRunBytes};
}

ibv_sge RawClient::part(std::size_t offset, std::size_t size) const {
  return {reinterpret_cast<std::uintptr_t>(memory_.data() + offset),
          static_cast<std::uint32_t>(size), memory_.keys().local_key(nic())};
}

ibv_wc_status RawClient::await_completion() {
  ibv_wc outcome{};
  outcome.status = IBV_WC_GENERAL_ERR;
  EXPECT_TRUE(eventually([&] { return ibv_poll_cq(queue_.get(), 1, &outcome) == 1; }, 60s));
  return outcome.status;
}

void RawClient::renew_pair() {
  pair_.reset();
  queue_.reset(verbs().create_cq(nic().adapter->context.get(), 4, nullptr, nullptr, 0));
  ibv_qp_init_attr shape{};
  shape.send_cq = shape.recv_cq = queue_.get();
  shape.qp_type = IBV_QPT_RC;
  shape.cap = {2, 1, 1, 1, 0};
  pair_.reset(
      verbs().create_qp(static_cast<const rdma::Domain&>(fabric_).of(*nic().adapter), &shape));
  join(*pair_);
}

void RawClient::join(ibv_qp& pair) {
  const auto offer = protocol::decode<protocol::RdmaOffer>(caller_.call(node_, {Type::rdma_offer}));
  const rdma::Pairing way = rdma::pair_nics(fabric_.describe(), offer.nics, 0).at(0).at(0);
  const protocol::RdmaConnect request{
      .gid = way.remote_gid,
      .client = {.gid = way.local_gid, .number = pair.qp_num, .mtu = 4096, .reads = 1}};
  const protocol::RdmaEnd other = protocol::decode<protocol::RdmaAccept>(
                                      caller_.call(node_, {Type::rdma_connect, encode(request)}))
                                      .node;
  ibv_qp_attr next{};
  next.qp_access_flags = IBV_ACCESS_REMOTE_READ;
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

}  // namespace farspan::test
