// What is particular to DPDK, between real processes. test_dpdk.py says on which network each suite
// runs.

#include <fmt/core.h>

#include <fstream>

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

Pool connect_by_dpdk(const Cluster& cluster, ConnectOptions options = {}) {
  options.transport = Transport::dpdk;
  return connect(cluster.url(), options);
}

/// Writes and reads back so many bytes.
void exchange(Pool& pool, std::uint64_t size) {
  const Bytes data = random_bytes(size, size);
  Region region = pool.create_scratch(size);
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
}

/// What all of this namespace's TCP connections have carried, headers included.
std::uint64_t loopback_bytes() {
  std::ifstream devices("/proc/net/dev");
  std::uint64_t bytes = 0;
  for (std::string word; devices >> word;) {
    if (word == "lo:") devices >> bytes;
  }
  return bytes;
}

TEST(Clean, BlocksTravelInFramesAndNotOverTcp) {
  const Cluster cluster(2);
  Pool pool = connect_by_dpdk(cluster);
  const std::uint64_t before = loopback_bytes();
  ASSERT_NE(before, 0);
  exchange(pool, 16_MiB);
  EXPECT_LT(loopback_bytes() - before, 1_MiB);
  const PacketStats frames = pool.stats().packets;
  EXPECT_GT(std::min(frames.sent, frames.received), 16_MiB / 9000);
  EXPECT_EQ(frames.too_short + frames.damaged, 0);
}

TEST(Clean, TheSmallerMtuHolds) {
  const Cluster cluster(1, 64_MiB, {"--dpdk-mtu", "576"});
  Pool pool = connect_by_dpdk(cluster);
  exchange(pool, 1_MiB);
  EXPECT_GT(pool.stats().packets.sent, 1_MiB / 576);
}

TEST(Clean, AReplyIsNoticedAfterItsCallerHasGivenUpPolling) {
  const Cluster cluster(1);
  // The caller polls for longer than a reply is expected, and uses up the timers meanwhile.
  Pool pool = connect_by_dpdk(cluster, {.timeout = 1h, .spin = 3ms});
  const Region region = pool.create_scratch(kBlock);
  Bytes block(kBlock);
  for (int round = 0; round < 100; ++round) {
    cluster.node(0).freeze();
    const std::jthread waker([&] {
      std::this_thread::sleep_for(10ms);
      cluster.node(0).resume();
    });
    const Clock::time_point start = Clock::now();
    region.read(0, block, {.deadline = 20s}).wait();
    ASSERT_LT(Clock::now() - start, 20s);
  }
}

TEST(Clean, ANodeThatAnswersNoFramesForLongGoesOnLater) {
  const Cluster cluster(1);
  Pool pool = connect_by_dpdk(cluster, {.timeout = 1h});
  const Region region = pool.create_scratch(kBlock);
  Bytes block(kBlock);
  region.read(0, block).wait();
  cluster.node(0).freeze();
  Transfer read = region.read(0, block);
  const std::uint64_t sent = pool.stats().packets.sent;
  ASSERT_TRUE(eventually([&] { return pool.stats().packets.sent > sent + 20; }));
  cluster.node(0).resume();
  read.wait();
  exchange(pool, 1_MiB);
}

TEST(Clean, ANodeWithoutAPortIsNamedWithTheFix) {
  Process node({"/usr/bin/env", "-u", "FARSPAN_DPDK_PORT", sibling_program("farspan"), "serve",
                "--memory=16MiB", "--listen=127.0.0.1:0", "--log-level=error"});
  Pool pool = connect(node.read_line().substr(6), {.transport = Transport::dpdk});
  EXPECT_ERROR(unsupported, "has no DPDK port; start it with --dpdk-port", exchange(pool, 1_MiB));
}

TEST(Clean, ANodeThatFramesCannotReachIsExplained) {
  Cluster cluster(0);
  cluster.add_node(16_MiB, "127.0.0.1:0", {"--labels=far", "--dpdk-address=10.79.0.2/24"});
  cluster.add_node(16_MiB, "127.0.0.1:0", {"--labels=twin", "--dpdk-address=10.78.0.1/24"});
  cluster.add_node(16_MiB, "127.0.0.1:0",
                   {"--labels=apart", "--dpdk-port=net_memif0,role=server,socket=apart"});
  Pool pool = connect_by_dpdk(cluster, {.timeout = 2s});
  const auto write_to = [&](const char* label) {
    pool.create_scratch(kBlock, {.label = label}).write(0, Bytes(kBlock)).wait();
  };
  EXPECT_ERROR(unavailable, "not in the subnet of 10.78.0.1; give --dpdk-gateway", write_to("far"));
  EXPECT_ERROR(unavailable, "give each port its own --dpdk-address", write_to("twin"));
  EXPECT_ERROR(timed_out, "10.78.0.4 does not answer ARP", write_to("apart"));
}

TEST(Clean, AProcessHasOnePortAndItsForksHaveNone) {
  const Cluster cluster(1);
  Pool pool = connect_by_dpdk(cluster);
  EXPECT_ERROR(unsupported, "a process starts DPDK once",
               connect_by_dpdk(cluster, {.dpdk_address = "10.78.0.99/24"}));
  const Child child([&](const Child::Say& say) {
    say(throws(ErrorCode::unsupported, "is a fork of", [&] { connect_by_dpdk(cluster); }) ? 'r'
                                                                                          : '!');
  });
  EXPECT_EQ(child.hear(), 'r');
  exchange(pool, 1_MiB);
}

TEST(Clean, StartingItLeavesTheCallersCpusAlone) {
  cpu_set_t before, after;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  Pool pool = connect("embedded", {.transport = Transport::dpdk, .embedded_memory = 16_MiB});
  exchange(pool, 1_MiB);
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(Clean, ANodeOnMemifOutlivesClientsThatDieAmidTheirReads) {
  const std::string port = "net_memif0,socket=direct,bsize=9216,role=";
  const Cluster cluster(1, 64_MiB, {"--dpdk-port", port + "server"});
  const Bytes data = random_bytes(16_MiB, 1);
  connect(cluster.url(), {.transport = Transport::tcp}).create("r", 16_MiB).write(0, data).wait();
  for (int round = 0; round < 6; ++round) {
    const Child reader([&](const Child::Say& say) {
      const Region region = connect_by_dpdk(cluster, {.dpdk_port = port + "client"}).open("r");
      while (same(read_all(region), data)) say('r');
    });
    ASSERT_EQ(reader.hear(), 'r');
    std::this_thread::sleep_for(round * 1ms);
  }
}

/// The node's counter, from its page of metrics.
std::uint64_t dropped_by_node(std::uint16_t port, const std::string& cause) {
  const std::string script =
      fmt::format(R"(exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; )"
                  R"(sed -n 's/^farspan_dpdk_packets_dropped_total{{cause="{}"}} //p' <&3)",
                  port, cause);
  return std::stoull(Process({"/bin/bash", "-c", script}).read_line());
}

TEST(Hostile, ShortForeignDamagedAndReplayedFramesAreDroppedAndCounted) {
  constexpr std::uint16_t kMetricsPort = 9411;  // The namespace is the test's own.
  const Cluster cluster(1, 64_MiB, {"--metrics", fmt::format("127.0.0.1:{}", kMetricsPort)});
  Pool pool = connect_by_dpdk(cluster);
  exchange(pool, 24_MiB);
  const PacketStats frames = pool.stats().packets;
  EXPECT_THAT((std::array{frames.resent, frames.too_short, frames.foreign, frames.damaged,
                          frames.replayed}),
              ::testing::Each(::testing::Gt(3)));
  for (const char* cause : {"too_short", "foreign", "damaged", "replayed"})
    EXPECT_GT(dropped_by_node(kMetricsPort, cause), 3) << cause;
  EXPECT_EQ(pool.status().nodes.at(0).corrupt_reads, 0);
}

}  // namespace
}  // namespace farspan::test
