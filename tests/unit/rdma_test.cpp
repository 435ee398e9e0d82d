// The parts of the RDMA transport that need no device.

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "base/units.hpp"
#include "farspan/pool.hpp"
#include "support/cluster.hpp"
#include "support/etcd.hpp"
#include "support/expect_error.hpp"
#include "transport/rdma/fabric.hpp"
#include "transport/rdma/gate.hpp"
#include "transport/rdma/pairing.hpp"

namespace farspan::transport::rdma {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Nics = std::vector<protocol::RdmaNic>;

protocol::RdmaNic roce(const std::string& address) {
  return {"roce", true, 100'000, {{"fe80::1", 64}, {"::ffff:" + address, 96 + 24}}};
}

protocol::RdmaNic infiniband(const std::string& gid) { return {"ib", false, 100'000, {{gid, 64}}}; }

std::vector<std::size_t> partners(const Nics& local, const Nics& remote, std::size_t nic,
                                  std::uint64_t seed = 0) {
  const auto ways = pair_nics(local, remote, seed);
  std::vector<std::size_t> found;
  for (const Pairing& way : ways.at(nic)) found.push_back(way.remote_nic);
  return found;
}

TEST(RdmaPort, HasTheSpeedThatTheKernelGives) {
  const test::TemporaryFolder folder;
  EXPECT_EQ(read_mbit_per_s(folder / "rate"), 0);
  std::ofstream(folder / "rate") << "800 Gb/sec (4X XDR)\n";
  EXPECT_EQ(read_mbit_per_s(folder / "rate"), 800'000);
}

TEST(RdmaQueue, ThatCannotBeLockedNamesTheLimit) {
  const auto try_within_limit = [] {
    const rlimit limit{64_KiB, 64_KiB};
    // Root has no such limit.
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (geteuid() == 0 && setuid(65534) != 0)) _exit(2);
    _exit(test::throws(ErrorCode::no_space, "`ulimit -l` allows 64 KiB",
                       [] {
                         errno = ENOMEM;
                         fail_to_lock("make a queue pair");
                       })
              ? 0
              : 1);
  };
  EXPECT_EXIT(try_within_limit(), ::testing::ExitedWithCode(0), "");
}

TEST(Pairing, ANicKeepsToItsSubnetWhateverTheOrder) {
  const Nics local{roce("10.0.0.1"), roce("10.0.1.1")};
  const Nics remote{roce("10.0.1.2"), roce("10.0.0.2")};
  EXPECT_THAT(pair_nics(local, remote, 0)[0],
              ElementsAre(Pairing{1, "::ffff:10.0.0.1", "::ffff:10.0.0.2"}));
  EXPECT_THAT(partners(local, remote, 1), ElementsAre(0));
}

TEST(Pairing, RoutedNicsTryTheirOwnPlaceFirst) {
  const Nics local{roce("10.0.0.1"), roce("10.0.1.1")};
  EXPECT_THAT(partners(local, {roce("10.1.0.2"), roce("10.1.1.2")}, 1, 7), ElementsAre(1, 0));
}

TEST(Pairing, ClientsWithFewerNicsSpreadOverANodes) {
  const Nics remote{infiniband("fe80::2"), infiniband("fe80::3")};
  EXPECT_THAT(partners({infiniband("fe80::1")}, remote, 0, 0), ElementsAre(0, 1));
  EXPECT_THAT(partners({infiniband("fe80::1")}, remote, 0, 1), ElementsAre(1, 0));
}

TEST(Pairing, InfiniBandAndRoceDoNotMix) {
  EXPECT_THAT(partners({infiniband("fe80::1"), roce("10.0.0.1")}, {roce("10.0.0.2")}, 0),
              IsEmpty());
  EXPECT_ERROR(unavailable, "this machine has ib (InfiniBand, fe80::1), and the node roce (RoCE, ",
               partners({infiniband("fe80::1")}, {roce("10.0.0.2")}, 0));
  EXPECT_ERROR(protocol, "is not a GID", partners({infiniband("fe80::1")}, {infiniband("x")}, 0));
}

/// Sources whose requests are all 1 MiB, and the order in which a gate of 4 MiB starts them.
class RdmaGate : public ::testing::Test {
 protected:
  struct Queue final : Gate::Source {
    Queue(RdmaGate& owner, char own_name) : test(owner), name(own_name) {}
    std::size_t peek(Gate::Kind kind) override { return waiting[kind] != 0 ? 1_MiB : 0; }
    void start(Gate::Kind kind) override {
      --waiting[kind];
      test.order += kind == Gate::Kind::prefetch ? 'p' : kind == Gate::Kind::write ? 'w' : name;
      if (kind != Gate::Kind::write) test.gate.count(1_MiB);
    }
    bool post() override { return true; }

    RdmaGate& test;
    char name;
    std::map<Gate::Kind, int> waiting;
  };

  ~RdmaGate() override { loop.stop(); }

  /// What starts because of `action`.
  std::string after(const std::function<void()>& action) {
    EXPECT_TRUE(test::eventually([&] { return loop.try_run(action); }));
    std::string started;
    EXPECT_TRUE(test::eventually(
        [&] { return loop.try_run([&] { started = std::exchange(order, {}); }); }));
    return started;
  }
  std::string ask(Queue& queue, Gate::Kind kind, int count) {
    return after([&] {
      queue.waiting[kind] += count;
      gate.wake(queue);
    });
  }
  std::string land(int count) {
    return after([&] { gate.count(-count * static_cast<std::ptrdiff_t>(1_MiB)); });
  }

  Loop loop{"test", {}};
  RateCap cap{0};
  Gate gate{loop, 4_MiB, cap};
  Queue a{*this, 'a'};
  Queue b{*this, 'b'};
  std::string order;
};

TEST_F(RdmaGate, BoundsWhatIsInFlightAndNodesTakeTurns) {
  EXPECT_EQ(ask(a, Gate::Kind::demand, 10), "aaaa");
  EXPECT_EQ(ask(b, Gate::Kind::demand, 10), "");
  EXPECT_EQ(ask(b, Gate::Kind::write, 2), "ww");
  EXPECT_EQ(land(4), "baba");
}

TEST_F(RdmaGate, PrefetchLeavesRoomForDemandWhichOvertakesItButDoesNotStarveIt) {
  EXPECT_EQ(ask(a, Gate::Kind::prefetch, 10), "ppp");
  EXPECT_EQ(ask(b, Gate::Kind::demand, 20), "b");
  std::string later;
  for (int i = 0; i < 3; ++i) later += land(4);
  EXPECT_EQ(later, "bbbbbbbbpbbb");
}

TEST(RateCap, LetsOneRequestThroughAndMakesTheNextWaitForIt) {
  RateCap cap(1_MiB);
  const Clock::time_point start = Clock::now();
  EXPECT_FALSE(cap.take(60_MiB));
  EXPECT_GT(cap.take(1).value(), start + 59s);
}

TEST(RdmaSettings, BadValuesAreRefusedByName) {
  const auto with = [](const ConnectOptions& options) { return connect("embedded", options); };
  EXPECT_ERROR(invalid_argument, "rdma-traffic-class must be from 0 to 255",
               with({.rdma_traffic_class = 256}));
  EXPECT_ERROR(invalid_argument, "rdma-service-level must be from 0 to 15",
               with({.rdma_service_level = 16}));
  EXPECT_ERROR(invalid_argument, "a bare number is bytes", with({.rdma_rate = 100}));
  EXPECT_ERROR(invalid_argument, "in-flight must be at least 1 MiB", with({.in_flight = 4_KiB}));
  EXPECT_ERROR(invalid_argument, "use auto, on or off", with({.gpudirect = "maybe"}));
  EXPECT_ERROR(invalid_argument, "unless the transport is rdma",
               with({.transport = Transport::tcp, .gpudirect = "on"}));
  EXPECT_ERROR(invalid_argument, "names no device", with({.rdma_devices = " "}));
  EXPECT_ERROR(invalid_argument, "the setting topology", with({.topology = "/no/such/file"}));
  EXPECT_ERROR(unsupported, "RDMA cannot be used: rdma-devices is off; or use the transport tcp",
               with({.transport = Transport::rdma, .rdma_devices = "off"}));
}

TEST(RdmaSettings, WithoutRdmaARegistrationSaysWhyItIsStaging) {
  Pool pool = connect("embedded", {.embedded_memory = 8_MiB, .rdma_devices = "off"});
  std::vector<std::byte> buffer(4_KiB);
  const Registration registration = pool.register_buffer(buffer);
  EXPECT_EQ(registration.method(), Method::staging);
  EXPECT_EQ(registration.reason(), "rdma-devices is off");
  EXPECT_ERROR(invalid_argument, "null or empty", pool.register_buffer({}));
}

}  // namespace
}  // namespace farspan::transport::rdma
