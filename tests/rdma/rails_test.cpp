// Several rails, and what happens when they fail.

#include "rdma/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kTotalLoss = "netem loss 100%";

/// Reads back, or writes and reads back, without a pause until it is destroyed.
class Churn {
 public:
  Churn(Region& region, Bytes data, Mode mode)
      : thread_([this, &region, mode, data = std::move(data)](const std::stop_token& stop) mutable {
          for (; !stop.stop_requested(); ++rounds_) {
            ASSERT_NO_THROW({
              if (mode == Mode::write) {
                std::rotate(data.begin(), data.begin() + 1, data.end());
                region.write(0, data).wait();
              }
              ASSERT_TRUE(same(read_all(region), data));
            });
          }
        }) {}

  [[nodiscard]] bool goes_on() const {
    return eventually([this, enough = rounds_ + 2] { return rounds_ >= enough; }, 60s);
  }

 private:
  std::atomic<unsigned> rounds_{0};
  std::jthread thread_;
};

class RdmaRails : public Rdma,
                  public ::testing::WithParamInterface<std::tuple<Mode, const char*>> {};

INSTANTIATE_TEST_SUITE_P(
    , RdmaRails,
    ::testing::Values(std::tuple(Mode::read, "client0"), std::tuple(Mode::read, "node1"),
                      std::tuple(Mode::write, "client1"), std::tuple(Mode::write, "node0")),
    [](const auto& each) {
      return (std::get<0>(each.param) == Mode::read ? "reading_" : "writing_") +
             std::string(std::get<1>(each.param));
    });

TEST_P(RdmaRails, OneThatLosesAllPacketsMidTransferCostsNoByteAndIsTakenBack) {
  const auto [mode, end] = GetParam();
  const std::string nic = std::string("client") + std::string_view(end).back();
  const Bytes data = random_bytes(8_MiB, 1);
  Pool pool = connect();
  Region region = filled(pool, data);
  const Churn churn(region, data, mode);
  ASSERT_TRUE(churn.goes_on());
  {
    const Shaping cut(end, kTotalLoss);
    ASSERT_TRUE(eventually([&] { return !rail_totals(pool, nic).up; }, 60s));
    EXPECT_THAT(rail_totals(pool, nic).problem, HasSubstr(nic));
    const std::uint64_t before = rail_totals(pool, nic).bytes;
    EXPECT_TRUE(churn.goes_on());
    EXPECT_EQ(rail_totals(pool, nic).bytes, before);
  }
  const std::uint64_t before = rail_totals(pool, nic).bytes;
  EXPECT_TRUE(eventually([&] { return rail_totals(pool, nic).bytes > before + 2_MiB; }, 60s));
  EXPECT_TRUE(rail_totals(pool).up);
}

TEST_F(Rdma, ADeadRailCostsNoNodeItsPiece) {
  cluster.emplace(2, 64_MiB, std::vector<std::string>{"--repair-rate", "1MiB"});
  Pool pool = connect({.failover = 700ms});
  Region region = pool.create("r", 16_MiB, {"2x"});
  const Bytes data = random_bytes(kBlock, 6);
  ASSERT_TRUE(eventually([&] { return rail_totals(pool).up; }));
  const Shaping cut("client0", kTotalLoss);
  region.write(0, data).wait();
  EXPECT_TRUE(eventually([&] {
    return same(read_range(region, 0, kBlock), data) && !rail_totals(pool, "client0").up;
  }));
  EXPECT_EQ(pool.list().at(0).health, Health::healthy);
}

TEST_F(Rdma, ALargeReadIsStripedByMeasuredSpeed) {
  const Bytes data = random_bytes(24_MiB, 2);
  Pool pool = connect();
  const Region region = filled(pool, data);
  const auto share_of_second = [&] {
    const std::uint64_t before = rail_totals(pool, "client1").bytes;
    EXPECT_TRUE(same(read_all(region), data));
    return static_cast<double>(rail_totals(pool, "client1").bytes - before) / 24_MiB;
  };
  EXPECT_TRUE(eventually([&] { return std::abs(share_of_second() - 0.5) < 0.2; }));
  const Shaping slow("node1", "netem rate 24mbit limit 100000");
  EXPECT_TRUE(eventually([&] { return share_of_second() < 0.25; }));
}

TEST_F(Rdma, WithEveryRailCutATransferFailsByNameAndLaterOnesReconnect) {
  const Bytes data = random_bytes(1_MiB, 3);
  Pool pool = connect();
  const Region region = filled(pool, data);
  {
    const Shaping first("client0", kTotalLoss);
    const Shaping second("client1", kTotalLoss);
    Bytes buffer(data.size());
    const Registration registration = pool.register_buffer(buffer);
    EXPECT_ERROR(timed_out, cluster->address(0),
                 region.read(0, buffer, {.deadline = 100ms}).wait());
    EXPECT_ERROR(unavailable, "client", read_all(region));
  }
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_F(Rdma, NothingLandsInARegisteredBufferAfterItsDeadline) {
  Pool pool = connect({.rdma_devices = "client0"});
  const Region region = filled(pool, random_bytes(1_MiB, 4));
  Bytes buffer(64_KiB);
  const Registration registration = pool.register_buffer(buffer);
  const Shaping delay("node0", "netem delay 500ms");
  const Capture capture("client0");
  EXPECT_ERROR(timed_out, "", region.read(0, buffer, {.deadline = 100ms}).wait());
  std::fill(buffer.begin(), buffer.end(), std::byte{7});
  std::size_t answers = 0;
  EXPECT_TRUE(eventually([&] {
    for (const Capture::Packet& packet : capture.take()) answers += packet.is_outgoing ? 0 : 1;
    return answers > buffer.size() / kBlock;
  }));
  EXPECT_TRUE(same(buffer, Bytes(buffer.size(), std::byte{7})));
}

TEST_F(Rdma, BudgetsHold_PacketsSmallerThanABlockTakeABoundedBufferOnTheNode) {
  shell("ip link set dev node0 mtu 1500");
  cluster.emplace(1, 64_MiB, std::vector<std::string>{"--threads", "1", "--rdma-devices", "node0"});
  const Bytes data = random_bytes(4_MiB + 1, 5);
  {
    std::vector<Region> regions;
    regions.reserve(4);
    for (int i = 0; i < 4; ++i)
      regions.push_back(connect({.rdma_devices = "client0"}).create_scratch(data.size()));
    std::vector<Transfer> writes;
    writes.reserve(regions.size());
    for (Region& region : regions) writes.push_back(region.write(0, data, {.background = true}));
    for (const Transfer& write : writes) write.wait();
    for (const Region& region : regions) EXPECT_TRUE(same(read_all(region), data));
  }
  const std::string has_little_pinned = "awk '/VmPin/ { exit $2 > 6000 }' /proc/" +
                                        std::to_string(cluster->node(0).pid()) + "/status";
  EXPECT_TRUE(eventually([&] {
    return Process({"/bin/sh", "-c", has_little_pinned}).wait() == 0;
  }));
  cluster.reset();
  shell("ip link set dev node0 mtu 9000");
}

}  // namespace
}  // namespace farspan::test
