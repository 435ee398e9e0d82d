#pragma once

#include <cstring>

#include "pool/fixture.hpp"
#include "protocol/encoding.hpp"
#include "protocol/records.hpp"
#include "transport/caller.hpp"
#include "transport/rdma/memory.hpp"

namespace farspan::test {

/// A client that posts whatever it is told to, on rail 0.
class RawClient {
 public:
  explicit RawClient(const std::string& address, transport::Access access = {});

  std::string call(transport::Caller::Request request) {
    return caller_.call(node_, std::move(request));
  }
  protocol::RegionRecord open(const std::string& region);
  protocol::RdmaGrant grant(std::uint64_t slab);
  protocol::RdmaGrant grant(const std::string& region) {
    return grant(open(region).extents.at(0).slabs.at(0).id);
  }

  /// Of one block, between `block()` and the start of the range, on a new queue pair.
  ibv_wc_status post(ibv_wr_opcode opcode, const protocol::RdmaRange& range);
  /// The same on the queue pair of the last call.
  ibv_wc_status post_again(ibv_wr_opcode opcode, const protocol::RdmaRange& range);
  /// Sends a message on a new queue pair. Returns the reply's payload, or throws the refusal.
  std::string send(const protocol::Header& header, std::string_view payload);

  [[nodiscard]] Bytes block() const { return {memory_.data(), memory_.data() + kBlock}; }
  void fill(unsigned char value) const { std::memset(memory_.data(), value, kBlock); }
  /// Where a node can pull `block()` from.
  [[nodiscard]] protocol::PullSource source() const;

 private:
  [[nodiscard]] const transport::rdma::Nic& nic() const { return fabric_.nics().front(); }
  [[nodiscard]] ibv_sge part(std::size_t offset, std::size_t size) const;
  void renew_pair();
  void join(ibv_qp& pair);
  ibv_wc_status await_completion();

  transport::Endpoint node_;
  transport::Caller caller_;
  transport::rdma::Fabric fabric_{"client0"};
  /// The block, a reply, and a message.
  transport::rdma::Pinned memory_{fabric_, 2 * kBlock + protocol::kRdmaRequestBytes};
  transport::rdma::Owned<ibv_cq, &transport::rdma::Verbs::destroy_cq> queue_;
  transport::rdma::Owned<ibv_qp, &transport::rdma::Verbs::destroy_qp> pair_;
};

}  // namespace farspan::test
