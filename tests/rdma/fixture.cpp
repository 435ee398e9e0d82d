#include "rdma/fixture.hpp"

#include <fmt/core.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "base/fail.hpp"

namespace farspan::test {

void shell(const std::string& command) {
  if (Process({"/bin/sh", "-ec", command}).wait() != 0) {
    throw std::runtime_error("this failed: " + command);
  }
}

Shaping::Shaping(std::string interface, const std::string& discipline)
    : interface_(std::move(interface)) {
  shell(fmt::format("tc qdisc add dev {} root {}", interface_, discipline));
}

Shaping::~Shaping() { EXPECT_NO_THROW(shell("tc qdisc delete root dev " + interface_)); }

Capture::Capture(const char* interface, Transport transport)
    : transport_(transport), socket_("open a packet socket", [] {
        return socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
      }) {
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(ETH_P_ALL);
  address.sll_ifindex = static_cast<int>(if_nametoindex(interface));
  if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    fail_errno("capture packets");
  }
}

std::vector<Capture::Packet> Capture::take() const {
  constexpr std::uint16_t kRocePort = 4791;
  std::vector<Packet> packets;
  while (true) {
    struct {
      iphdr ip;
      udphdr udp;
    } start{};
    sockaddr_ll from{};
    socklen_t size = sizeof from;
    if (recvfrom(socket_.get(), &start, sizeof start, MSG_DONTWAIT,
                 reinterpret_cast<sockaddr*>(&from), &size) < 0) {
      return packets;
    }
    const bool is_wanted = transport_ == Transport::tcp ? start.ip.protocol == IPPROTO_TCP
                                                        : start.udp.dest == htons(kRocePort);
    if (from.sll_protocol == htons(ETH_P_IP) && is_wanted) {
      packets.push_back({from.sll_pkttype == PACKET_OUTGOING, start.ip.tos});
    }
  }
}

RailInfo rail_totals(const Pool& pool, const std::string& nic) {
  RailInfo total{.nic = nic, .up = true};
  for (const Path& path : pool.paths()) {
    for (const RailInfo& rail : path.rails) {
      if (!nic.empty() && rail.nic != nic) continue;
      total.up &= rail.up;
      total.problem += rail.problem;
      total.bytes += rail.bytes;
      total.bytes_staged += rail.bytes_staged;
    }
  }
  return total;
}

void Rdma::SetUp() {
  ASSERT_TRUE(node_rdma_devices()) << "run this by tests/guest/run tests/guest/with-rdma";
}

Pool Rdma::connect(ConnectOptions options) {
  if (!cluster) cluster.emplace(1);
  if (!options.transport) options.transport = Transport::rdma;
  if (!options.threads) options.threads = 1;
  if (!options.timeout) options.timeout = 60s;
  return farspan::connect(cluster->url(), options);
}

Region Rdma::filled(Pool& pool, const Bytes& data) {
  Region region = pool.create("r", data.size());
  region.write(0, data).wait();
  EXPECT_TRUE(eventually([&] { return rail_totals(pool).up; }));
  return region;
}

}  // namespace farspan::test
