// The settings that keep a client from crowding out others, and its own urgent reads.

#include "rdma/fixture.hpp"

namespace farspan::test {
namespace {

TEST_F(Rdma, PacketsInBothDirectionsCarryTheTrafficClass) {
  constexpr unsigned kClass = 26 << 2;
  Pool pool =
      connect({.rdma_devices = "client0", .rdma_traffic_class = kClass, .rdma_service_level = 3});
  const Capture capture("client0");
  read_all(filled(pool, random_bytes(16_KiB, 1)));
  std::array<unsigned, 2> seen{};
  for (const Capture::Packet& packet : capture.take()) {
    EXPECT_EQ(packet.traffic_class, kClass);
    ++seen.at(packet.is_outgoing ? 1 : 0);
  }
  EXPECT_GT(std::min(seen[0], seen[1]), 4);
}

TEST_F(Rdma, OnlyRepairIsMarkedAsBackgroundTraffic) {
  const Capture capture("lo", Transport::tcp);
  const auto has_seen_background = [&] {
    const std::vector<Capture::Packet> packets = capture.take();
    return std::any_of(packets.begin(), packets.end(),
                       [](auto& each) { return each.traffic_class == 8 << 2; });
  };
  Pool pool = connect();
  filled(pool, random_bytes(16_KiB, 1)).close();
  cluster->add_node(64_MiB);
  EXPECT_FALSE(has_seen_background());
  const std::jthread drain([&] { EXPECT_NO_THROW(pool.drain(cluster->address(0))); });
  EXPECT_TRUE(eventually(has_seen_background));
}

TEST_F(Rdma, TheRateCapHoldsForReadsAndWritesTogether) {
  Pool pool = connect({.threads = 2, .rdma_rate = 4_MiB});
  const Clock::time_point start = Clock::now();
  const Bytes data = random_bytes(5_MiB, 2);
  EXPECT_TRUE(same(read_all(filled(pool, data)), data));
  // The last request is paid for after it has started.
  EXPECT_GE(Clock::now() - start, 2s);
}

TEST_F(Rdma, ADemandReadOvertakesPrefetch) {
  const Bytes data = random_bytes(16_MiB, 3);
  Pool writer = connect();
  filled(writer, data).close();
  Pool pool = connect({.rdma_rate = 1_MiB});
  const Region region = pool.open("r");
  Bytes ahead(data.size());
  const Transfer prefetch = region.read(0, ahead, {.priority = Priority::prefetch});
  EXPECT_TRUE(same(read_range(region, 0, 1_MiB), slice(data, 0, 1_MiB)));
  EXPECT_LE(rail_totals(pool).bytes, 8_MiB);
  EXPECT_FALSE(prefetch.ready());
}

TEST_F(Rdma, NoMoreIsAskedForThanMayBeInFlight) {
  cluster.emplace(3);
  Pool pool = connect({.rdma_devices = "client0", .in_flight = 2_MiB});
  const Region region = filled(pool, random_bytes(12_MiB, 4));
  const Shaping cut("node0", "netem loss 100%");
  const Capture capture("client0");
  Bytes buffer(region.size());
  EXPECT_ERROR(timed_out, "", region.read(0, buffer, {.deadline = 100ms}).wait());
  // Each MiB takes two requests, and none is repeated this soon.
  EXPECT_THAT(capture.take().size(), ::testing::AllOf(::testing::Ge(2), ::testing::Lt(12)));
}

}  // namespace
}  // namespace farspan::test
