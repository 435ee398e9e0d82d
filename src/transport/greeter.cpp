#include "transport/greeter.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "protocol/encoding.hpp"
#include "transport/dpdk/pipe.hpp"

namespace farspan::transport {

std::string Greeter::open(Channel& socket) {
  if (endpoint_.addresses.empty())
    fail(ErrorCode::unavailable, "cannot reach node {}: {}", node(), endpoint_.problem);
  const SocketAddress& address = endpoint_.addresses[address_];
  socket = Channel(open_socket(address));
  tune_socket(socket.fd(), address, options_.outlasts_partitions ? 0s : options_.timeout);
  if (options_.yields) yield_to_other_traffic(socket.fd());
  if (::connect(socket.fd(), address.get(), address.size) != 0 && errno != EINPROGRESS)
    fail_with(errno);
  const Access& access = options_.access;
  if (access.credential) socket.start_tls(std::make_unique<Tls>(access.credential()));
  if (options_.station != nullptr) own_end_ = dpdk::offer_pipe(*options_.station);
  return encode(protocol::Hello{.node = endpoint_.node,
                                .yields = options_.yields,
                                .keeps_tls = access.keeps_tls,
                                .is_local = address.is_unix(),
                                .pipe = own_end_});
}

bool Greeter::accept(Channel& socket, Loop& loop, const protocol::Header& header, Bytes payload) {
  if (header.status != 0) throw refusal(header, payload);
  const auto hello = protocol::decode<protocol::Hello>(text_of(payload));
  if (hello.version < protocol::kOldestWireVersion || hello.version > protocol::kWireVersion) {
    fail(ErrorCode::unsupported, "node {} chose wire version {}, which this release does not speak",
         node(), hello.version);
  }
  const bool stays = !is_unix() && (options_.access.keeps_tls || hello.keeps_tls);
  if (socket.tls() != nullptr && !stays) socket.end_tls();
  const bool wants_pipe = options_.station != nullptr;
  if (wants_pipe && hello.pipe.id == 0) {
    fail(ErrorCode::unsupported,
         "node {} has no DPDK port; start it with --dpdk-port, or use the transport tcp or auto",
         node());
  }
  if (wants_pipe) {
    with_context([&] { return "cannot reach node " + node(); },
                 [&] {
                   socket.start_pipe(Channel::OwnedPipe(
                       new dpdk::Pipe(*options_.station, loop, own_end_, hello.pipe, true)));
                 });
  }
  is_greeted_ = true;
  return wants_pipe;
}

bool Greeter::try_next_address() {
  if (++address_ >= endpoint_.addresses.size()) address_ = 0;
  return address_ != 0;
}

void Greeter::fail_with(int code) const {
  fail(ErrorCode::unavailable, "{} node {}: {}",
       is_greeted_ ? "lost the connection to" : "cannot reach", node(), errno_text(code));
}

Error Greeter::refusal(const protocol::Header& header, Bytes message) const {
  const auto code = static_cast<ErrorCode>(header.status);
  const std::string text(text_of(message));
  if (!text.empty() && text.front() != '\0') return {code, text};
  return make_error(code, "node {} refuses, and does not say why", node());
}

Error Greeter::explain(const Channel& socket, const Error& error) const {
  if (error.code() != ErrorCode::denied)
    return make_error(error.code(), "lost the connection to node {}: {}", node(), error.what());
  const bool is_token = socket.tls()->identity().role == protocol::Role::tenant;
  if (socket.is_peer_plain()) {
    return make_error(ErrorCode::denied,
                      "node {} has no secret, so it cannot prove who it is; give it the pool's "
                      "--secret-file, or leave out the {} here",
                      node(), is_token ? "token" : "secret");
  }
  return make_error(ErrorCode::denied, "node {} refuses the {}", node(),
                    is_token ? "token: it is damaged, or was not made with that node's secret"
                             : "secret: it has another");
}

}  // namespace farspan::transport
