#include "transport/rdma/dialer.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "protocol/encoding.hpp"

namespace farspan::transport::rdma {
namespace {

/// A way that drops packets takes a second to rule out.
constexpr std::size_t kMostWaysAtOnce = 4;

}  // namespace

void Dialer::dial(bool keeps_partner) {
  keeps_partner_ = keeps_partner;
  ways_ = 0;
  ask(protocol::Type::rdma_offer, {});
}

void Dialer::ask(protocol::Type type, std::string request) {
  request_ = std::move(request);
  header = {.type = type};
  payload[0] = bytes_of(request_);
  repeatable = true;
  socket_.submit(*this);
}

void Dialer::on_reply(Reply& reply) {
  try {
    const std::string_view text = text_of(reply.payload);
    header.type == protocol::Type::rdma_offer ? choose(protocol::decode<protocol::RdmaOffer>(text))
                                              : join(protocol::decode<protocol::RdmaAccept>(text));
  } catch (const std::exception&) {
    give_up(current_error());
  }
}

void Dialer::choose(const protocol::RdmaOffer& offer) {
  if (offer.nics.size() > protocol::kMaxRdmaNics) {
    fail(ErrorCode::protocol, "a node offers {} NICs", offer.nics.size());
  }
  const Nic& nic = hub_.fabric.nics()[nic_];
  const std::vector<protocol::RdmaNic> own = hub_.fabric.describe();
  if (own[nic_].addresses.empty()) nic.check_usable();
  const std::vector<Pairing> ways = pair_nics(own, offer.nics, hub_.options.seed)[nic_];
  if (ways.empty()) {
    fail(ErrorCode::unavailable, "none of the node's NICs is on the network of {}", nic.name);
  }
  ways_ = ways.size();
  const Pairing& way = ways[choice_ % ways.size()];
  const protocol::RdmaNic& partner = offer.nics[way.remote_nic];
  way_ = fmt::format("from {} ({}) to {} ({})", nic.name, plain_gid(way.local_gid),
                     printable(partner.name), plain_gid(way.remote_gid));
  callbacks_.on_paired(partner, std::min(own[nic_].mbit_per_s, partner.mbit_per_s) / 8000.0,
                       offer.paces);

  made_ = {std::make_shared<QueuePair>(hub_.completions, nic, way.local_gid, owner_),
           way.remote_nic,
           {}};
  protocol::RdmaConnect request{static_cast<std::uint8_t>(nic_),
                                static_cast<std::uint8_t>(way.remote_nic), way.remote_gid,
                                made_.pair->end()};
  request.client.traffic_class = hub_.options.traffic_class;
  request.client.service_level = hub_.options.service_level;
  ask(protocol::Type::rdma_connect, encode(request));
}

void Dialer::join(const protocol::RdmaAccept& accept) {
  if (made_.remote_nic >= accept.probe.keys.size()) {
    fail(ErrorCode::protocol, "a node gave no key for the NIC that was asked for");
  }
  made_.probe = {accept.probe.address, accept.probe.keys[made_.remote_nic]};
  protocol::RdmaEnd other = accept.node;
  other.traffic_class = hub_.options.traffic_class;
  other.service_level = hub_.options.service_level;
  made_.pair->join(other, [this](const Error* error) {
    is_joining_ = false;
    error != nullptr ? give_up(*error) : callbacks_.on_joined(std::exchange(made_, {}));
  });
  is_joining_ = true;
}

bool Dialer::hang_up() {
  if (!std::exchange(is_joining_, false)) return false;
  std::exchange(made_, {}).pair->close();
  return true;
}

void Dialer::give_up(const Error& error) {
  if (made_.pair) std::exchange(made_, {}).pair->close();
  callbacks_.on_failed(error, reject());
}

bool Dialer::reject() {
  if (keeps_partner_ || ways_ == 0) return false;
  ++choice_;
  if (++tried_ < std::min(ways_, kMostWaysAtOnce)) return true;
  tried_ = 0;
  return false;
}

}  // namespace farspan::transport::rdma
