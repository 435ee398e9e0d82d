// Machines and nodes on which RDMA cannot work, and what `auto` makes of them.

#include <fcntl.h>
#include <sched.h>

#include "rdma/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// Nodes in a network namespace of their own, so that shared memory does not reach them.
class RdmaFromAfar : public Rdma {
 protected:
  static void SetUpTestSuite() {
    shell(R"(ip netns add far
        ip link add name near type veth peer name far netns far
        ip address add 10.78.0.1/24 dev near; ip link set dev near up
        ip -n far address add 10.78.0.2/24 dev far; ip -n far link set dev far up
        ip -n far link set dev lo up)");
  }

  void start_far(const std::string& devices) {
    const Descriptor home("open a namespace",
                          [] { return open("/proc/thread-self/ns/net", O_RDONLY); });
    const Descriptor far("open a namespace", [] { return open("/run/netns/far", O_RDONLY); });
    ASSERT_EQ(setns(far.get(), CLONE_NEWNET), 0);
    cluster.emplace(0);
    cluster->add_node(64_MiB, "10.78.0.2:0", {"--insecure", "--rdma-devices", devices});
    ASSERT_EQ(setns(home.get(), CLONE_NEWNET), 0);
  }

  const Bytes data = random_bytes(2_MiB, 1);
};

TEST_F(RdmaFromAfar, AutoTakesRdmaAndGoesOverTcpWhileNoRailWorks) {
  start_far("node0");
  Pool pool = connect({.transport = Transport::automatic, .rdma_devices = "client0"});
  Region region = filled(pool, data);
  EXPECT_EQ(pool.paths().at(0).transport, Transport::rdma);
  EXPECT_EQ(rail_totals(pool).bytes, data.size());
  {
    const Shaping cut("client0", "netem loss 100%");
    ::testing::internal::CaptureStderr();
    EXPECT_TRUE(same(read_all(region), data));
    region.write(0, data).wait();
    const std::string said = ::testing::internal::GetCapturedStderr();
    EXPECT_THAT(said, AllOf(HasSubstr("using tcp for node"), HasSubstr("client0")));
    EXPECT_EQ(std::count(said.begin(), said.end(), '\n'), 1) << said;
    EXPECT_EQ(pool.paths().at(0).transport, Transport::tcp);
  }
  EXPECT_TRUE(eventually([&] {
    EXPECT_TRUE(same(read_all(region), data));
    return rail_totals(pool).bytes > data.size();
  }));
  EXPECT_EQ(pool.paths().at(0).transport, Transport::rdma);
}

TEST_F(RdmaFromAfar, ANodeWithoutRdmaIsRefusedByNameOrElseReachedByTcp) {
  start_far("off");
  EXPECT_ERROR(unsupported, "it offers no RDMA: rdma-devices is off; or use the transport tcp",
               connect().create_scratch(1_MiB));
  Pool pool = connect({.transport = Transport::automatic});
  EXPECT_TRUE(same(read_all(filled(pool, data)), data));
  EXPECT_EQ(pool.paths().at(0).transport, Transport::tcp);
  EXPECT_THAT(pool.paths().at(0).reason, HasSubstr("it offers no RDMA"));
}

TEST_F(RdmaFromAfar, AutoSaysInOneLineWhyThisMachineUsesTcp) {
  start_far("node0");
  ::testing::internal::CaptureStderr();
  Pool pool = connect({.transport = Transport::automatic, .rdma_devices = "mlx5_9"});
  EXPECT_TRUE(same(read_all(filled(pool, data)), data));
  const std::string said = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, HasSubstr("using tcp, not RDMA: rdma-devices names \"mlx5_9\", and the RDMA "
                              "devices are client0, client1, "));
  EXPECT_EQ(std::count(said.begin(), said.end(), '\n'), 1) << said;
  EXPECT_THAT(pool.paths().at(0).reason, HasSubstr("mlx5_9"));
}

TEST_F(Rdma, NothingFallsBackSilently_ASlabThatMovesToANodeWithoutRdmaIsNotReadOverTcp) {
  Pool pool = connect();
  const Region region = filled(pool, random_bytes(1_MiB, 3));
  cluster->add_node(64_MiB, "127.0.0.1:0", {"--rdma-devices", "off"});
  pool.drain(cluster->address(0));
  EXPECT_TRUE(eventually([&] {
    return throws(ErrorCode::unsupported, "it offers no RDMA", [&] { read_all(region); });
  }));
}

TEST_F(Rdma, APortThatIsDownIsNamedAndLeftOut) {
  shell("ip link add name unplugged type veth; rdma link add unplugged type rxe netdev unplugged");
  EXPECT_ERROR(unsupported, "the port of unplugged is down; check its cable",
               connect({.rdma_devices = "unplugged"}));
  EXPECT_ERROR(
      unsupported, "the port of unplugged is down",
      serve({.memory = 8_MiB, .listen = "127.0.0.1:0", .rdma_devices = "node0,unplugged"}));
  Pool pool = connect({.rdma_devices = "auto"});
  const Bytes data = random_bytes(64_KiB, 2);
  Region region = pool.create_scratch(data.size());
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_F(Rdma, AnAddressThatCannotBeRoutedIsNamed) {
  shell(R"(ip link add name island type veth peer name shore
      ip address add fd00:1::1/64 dev island nodad; ip link set dev shore up; ip link set dev island up
      rdma link add island type rxe netdev island)");
  Pool pool = connect({.rdma_devices = "island"});
  const Region region = pool.create_scratch(1_MiB);
  try {
    Bytes buffer(kBlock);
    region.read(0, buffer).wait();
    ADD_FAILURE() << "the read succeeded";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::unavailable);
    EXPECT_THAT(error.what(), AllOf(HasSubstr("cannot route from"), HasSubstr("add a route")));
  }
}

}  // namespace
}  // namespace farspan::test
