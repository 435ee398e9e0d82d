#include "trace/relay.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>

#include "base/units.hpp"

namespace farspan::test {
namespace {

transport::SocketAddress loopback(const std::string& address) {
  return transport::resolve(transport::HostPort::parse(address), 1s).front();
}

}  // namespace

// The node prints the address that it advertises, so it needs a port that is known beforehand.
RelayedNode::RelayedNode(ServeOptions settings)
    : listener_(transport::listen_on(loopback("127.0.0.1:0"))),
      address_(transport::bound_address(listener_.get()).numeric().text()),
      target_(loopback("127.0.0.2" + address_.substr(address_.find(':')))) {
  settings.memory = 64_MiB;
  settings.listen = target_.numeric().text();
  settings.advertise = address_;
  node_ = serve(settings);
  thread_ = std::thread([this] {
    while (!is_over_) turn();
  });
}

RelayedNode::~RelayedNode() {
  delay = Duration();
  bytes_per_second = 0;
  node_.reset();
  is_over_ = true;
  thread_.join();
}

void RelayedNode::turn() {
  std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
  for (const Pair& pair : pairs_) {
    for (const int fd : {pair.client.get(), pair.node.get()}) watched.push_back({fd, POLLIN, 0});
  }
  poll(watched.data(), watched.size(), 1);
  pairs_.remove_if(
      [this](Pair& pair) { return !pass(pair.requests, false) || !pass(pair.replies, true); });
  Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!client) return;
  const int on = 1;
  setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  Descriptor node = transport::open_socket(target_);
  fcntl(node.get(), F_SETFL, 0);
  if (::connect(node.get(), target_.get(), target_.size) == 0)
    pairs_.push_back({std::move(client), std::move(node)});
}

bool RelayedNode::pass(Flow& flow, bool is_shaped) {
  std::array<char, 64_KiB> buffer;
  const ssize_t got = recv(flow.from, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (got == 0 || (got < 0 && errno != EAGAIN)) return false;
  const Clock::time_point now = Clock::now();
  if (got > 0) {
    Clock::time_point due = now;
    if (const std::uint64_t rate = bytes_per_second; is_shaped && rate != 0)
      due = free_at_ = std::max(free_at_, now) + Duration(1s) * got / static_cast<ssize_t>(rate);
    if (is_shaped) due += delay.load();
    flow.parcels.push_back({due, std::string(buffer.data(), got)});
  }
  while (!flow.parcels.empty() && flow.parcels.front().due <= now) {
    std::string& bytes = flow.parcels.front().bytes;
    const ssize_t put = send(flow.to, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (put < 0) return errno == EAGAIN;
    if (bytes.erase(0, put).empty()) flow.parcels.pop_front();
  }
  return true;
}

}  // namespace farspan::test
