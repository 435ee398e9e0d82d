// GPUDirect RDMA: the doubles of the driver and of the NIC's way to the GPU, over Soft-RoCE. The
// doubles also abort on a sum before a flush, and on memory that is freed while it is registered.

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <fstream>

#include "base/fail.hpp"
#include "cuda_double/gpu_support.hpp"
#include "rdma/fixture.hpp"
#include "support/etcd.hpp"

namespace farspan::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

constexpr std::size_t kSize = 3_MiB;

/// Makes the RDMA device `fast`, which reaches only itself and claims 100 Gb/s, for as long as the
/// result is open.
[[maybe_unused]] Descriptor make_fast_nic() {
  shell("modprobe tun");
  Descriptor tap("open /dev/net/tun", [] { return open("/dev/net/tun", O_RDWR | O_CLOEXEC); });
  const Descriptor control("make a socket", [] { return socket(AF_INET, SOCK_DGRAM, 0); });
  ifreq request{.ifr_ifrn = {"fast"}, .ifr_ifru = {.ifru_flags = IFF_TAP}};
  if (ioctl(tap.get(), TUNSETIFF, &request) != 0) fail_errno("make a tap");
  ethtool_cmd link{};
  link.cmd = ETHTOOL_SSET;
  ethtool_cmd_speed_set(&link, 100'000);
  request.ifr_data = reinterpret_cast<char*>(&link);
  if (ioctl(control.get(), SIOCETHTOOL, &request) != 0) fail_errno("set a tap's speed");
  shell(R"(ip address add 10.79.0.1/24 dev fast; ip link set dev fast mtu 9000 up
      rdma link add fast type rxe netdev fast)");
  return tap;
}

class DirectOnDouble : public GpuTest {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(GpuTest::SetUp());
    ASSERT_TRUE(node_rdma_devices()) << "run this by tests/guest/run tests/guest/with-rdma";
    memory.emplace(kSize);
  }

  void TearDown() override {
    registration = {};
    region.reset();
    pool.reset();
    memory.reset();
    GpuTest::TearDown();
  }

  /// Leaves `data` in a region, and the double's counts at zero.
  void prepare(ConnectOptions options = {}, Redundancy redundancy = {}) {
    cluster.emplace(redundancy.pieces(), 32_MiB, std::vector<std::string>{"--node-timeout", "1h"});
    options.transport = Transport::rdma;
    options.threads = 1;
    options.timeout = options.hedge = options.failover = 60s;
    pool = connect(cluster->url(), options);
    region = pool->create_scratch(kSize, {.redundancy = redundancy});
    region->write(0, data).wait();
    ASSERT_TRUE(eventually([&] { return rail_totals(*pool).up; }));
    staged_on_rails_ = rail_totals(*pool).bytes_staged;
    cuda_double().repair();
  }

  /// With the GPU beside `client0` and `client1` at these distances.
  [[nodiscard]] std::string topology(std::string_view first, std::string_view second,
                                     std::string_view first_name = "client0") const {
    std::ofstream(folder_ / "matrix") << fmt::format(
        "\tGPU0\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\nGPU0\t X \t{0}\t{1}\t0-3\t0\n"
        "NIC0\t{0}\t X \tSYS\nNIC1\t{1}\tSYS\t X \n\nNIC Legend:\n\n  NIC0: {2}\n  NIC1: client1\n",
        first, second, first_name);
    return folder_ / "matrix";
  }

  [[nodiscard]] Buffer buffer() const { return {memory->data(), kSize}; }
  void enrol() { registration = pool->register_buffer(buffer(), "cuda:0"); }
  void read() const { region->read(0, buffer(), {.device = "cuda:0"}).wait(); }
  void write() { region->write(0, buffer(), {.device = "cuda:0"}).wait(); }
  [[nodiscard]] Bytes on_gpu() const { return download(memory->data(), kSize); }
  [[nodiscard]] Route route() const { return pool->routes().at(0); }
  static std::string events() { return fmt::format("{}", fmt::join(cuda_double().events(), ",")); }

  /// By three witnesses: the driver, the route and the rails.
  void expect_no_staging(std::uint64_t copied_by_test = 0) const {
    EXPECT_EQ(cuda_double().bytes_to_device() + cuda_double().bytes_to_host(), copied_by_test);
    EXPECT_EQ(route().bytes_direct, kSize);
    EXPECT_EQ(route().bytes_staged, 0);
    EXPECT_EQ(rail_totals(*pool).bytes_staged, staged_on_rails_);
  }

  void expect_staged_read(const std::string& reason) const {
    read();
    EXPECT_EQ(cuda_double().bytes_to_device(), kSize);
    EXPECT_THAT(route().detours, ElementsAre(AllOf(Field(&Detour::reason, HasSubstr(reason)),
                                                   Field(&Detour::bytes, kSize))));
    EXPECT_EQ(rail_totals(*pool).bytes_staged, staged_on_rails_) << "staging is registered too";
    EXPECT_TRUE(same(on_gpu(), data));
  }

  void expect_refusal(const ::testing::Matcher<std::string>& reason) {
    enrol();
    EXPECT_EQ(registration.method(), Method::staging);
    EXPECT_THAT(registration.reason(), reason);
    EXPECT_EQ(route().reason, registration.reason());
    EXPECT_EQ(cuda_double().registered_bytes(), 0);
    expect_staged_read("registration chose staging");
  }

  const Bytes data = random_bytes(kSize, 1);
  std::optional<Cluster> cluster;
  std::optional<PlainMemory> memory;
  std::optional<Pool> pool;
  std::optional<Region> region;
  Registration registration;

 private:
  TemporaryFolder folder_;
  std::uint64_t staged_on_rails_ = 0;
};

#ifndef FARSPAN_HAS_KERNELS

TEST_F(DirectOnDouble, ABuildWithoutNvccUsesStagingAndSaysSo) {
  prepare();
  expect_refusal(HasSubstr("built without nvcc"));
}

#else

TEST_F(DirectOnDouble, AReadIsRegisteredThenFlushedThenSummedThenReleased) {
  prepare();
  enrol();
  EXPECT_EQ(registration.method(), Method::dma_buf);
  read();
  expect_no_staging();
  EXPECT_TRUE(same(on_gpu(), data));
  registration = {};
  memory.reset();
  EXPECT_THAT(events(),
              MatchesRegex("export,(register dma-buf,){2}(flush,(sum,)+)+(deregister,){2}free"));
}

TEST_F(DirectOnDouble, AWriteIsSummedOnTheGpuAndPulledByEachCopy) {
  prepare({}, "2x");
  const Bytes fresh = random_bytes(kSize, 2);
  upload(memory->data(), fresh);
  enrol();
  write();
  expect_no_staging(kSize);
  EXPECT_THAT(events(), MatchesRegex("export(,register dma-buf){2}(,sum)+"));
  cluster->node(1).kill();
  EXPECT_TRUE(same(read_all(*region), fresh));
}

TEST_F(DirectOnDouble, AStreamRegistersItsFramesOnceAndReleasesThemBeforeTheyAreFreed) {
  prepare();
  Bytes seen;
  for (const Chunk& chunk : region->stream({.device = "cuda:0", .budget = 1_MiB})) {
    const Bytes part = download(chunk.data(), chunk.size());
    seen.insert(seen.end(), part.begin(), part.end());
  }
  EXPECT_TRUE(same(seen, data));
  expect_no_staging(kSize);
  EXPECT_THAT(events(),
              MatchesRegex("export,(register dma-buf,){2}(flush,(sum,)+)+(deregister,){2}free"));
}

TEST_F(DirectOnDouble, AGpuThatOrdersWritesItselfIsNotFlushed) {
  prepare();
  cuda_double().set_attribute(0, cuda::DeviceAttribute::rdma_writes_ordering, cuda::kOrderingOwner);
  enrol();
  read();
  expect_no_staging();
  EXPECT_THAT(events(), MatchesRegex("export(,register dma-buf){2}(,sum)+"));
}

TEST_F(DirectOnDouble, ACodeIsReadDirectlyUntilItIsDegradedAndWrittenThroughStaging) {
  prepare({}, "2+1");
  enrol();
  read();
  expect_no_staging();
  write();
  EXPECT_THAT(route().detours, ElementsAre(Field(&Detour::reason, HasSubstr("parity"))));

  // Nodes that serve a healthy read hold data.
  std::string victim;
  for (const Path& path : pool->paths()) {
    if (path.bytes_read != 0 && path.node != cluster->address(0)) victim = path.node;
  }
  cluster->node(cluster->index_of(victim)).kill();
  upload(memory->data(), Bytes(kSize));
  read();
  EXPECT_TRUE(same(on_gpu(), data));
  EXPECT_GT(route().bytes_staged, kSize);
}

TEST_F(DirectOnDouble, WithoutDmaBufItIsPeermem) {
  prepare();
  cuda_double().set_peermem(true);
  cuda_double().set_attribute(0, cuda::DeviceAttribute::dma_buf_supported, 0);
  enrol();
  EXPECT_EQ(registration.method(), Method::peermem);
  EXPECT_THAT(registration.reason(), HasSubstr("open kernel driver"));
  read();
  expect_no_staging();
  EXPECT_TRUE(same(on_gpu(), data));
}

TEST_F(DirectOnDouble, WhereTheNicRefusesADmaBufItIsPeermem) {
  prepare();
  cuda_double().set_peermem(true);
  cuda_double().set_nic_dma_buf(false);
  enrol();
  EXPECT_EQ(route().method, Method::peermem);
  read();
  expect_no_staging();
  EXPECT_THAT(events(), MatchesRegex("export(,register peermem){2}(,flush(,sum)+)+"));
}

TEST_F(DirectOnDouble, WithNeitherItIsStaging) {
  prepare();
  cuda_double().set_nic_dma_buf(false);
  expect_refusal(HasSubstr("modprobe nvidia-peermem"));
}

TEST_F(DirectOnDouble, AGpuWithoutGpuDirectIsStaged) {
  prepare();
  cuda_double().set_attribute(0, cuda::DeviceAttribute::rdma_supported, 0);
  expect_refusal(HasSubstr("lacks GPUDirect RDMA"));
}

TEST_F(DirectOnDouble, AFullBar1IsNamedWithTheFix) {
  prepare();
  cuda_double().set_bar1_bytes(1_MiB);
  expect_refusal(AllOf(HasSubstr("BAR1"), HasSubstr("Resizable BAR")));
}

TEST_F(DirectOnDouble, ItCanBeTurnedOff) {
  prepare({.gpudirect = "off"});
  expect_refusal("gpudirect is off");
}

TEST_F(DirectOnDouble, NothingFallsBackSilently_GpuDirectThatWasAskedForWorksOrFails) {
  prepare({.gpudirect = "on"});
  cuda_double().set_nic_dma_buf(false);
  EXPECT_ERROR(unsupported, "gpudirect is on, but neither dma-buf", enrol());
  EXPECT_ERROR(unsupported, "gpudirect is on",
               region->stream({.device = "cuda:0", .budget = 1_MiB}));
}

TEST_F(DirectOnDouble, ABufferThatIsNotRegisteredIsStaged) {
  prepare();
  expect_staged_read("not registered");
}

TEST_F(DirectOnDouble, OnlyPartsOfBlocksAndOddAddressesAreStaged) {
  prepare();
  enrol();
  region->read(16, {memory->data(), 1_MiB}, {.device = "cuda:0"}).wait();
  EXPECT_EQ(route().bytes_staged, 2 * kBlock);
  EXPECT_TRUE(same(download(memory->data(), 1_MiB), slice(data, 16, 1_MiB)));
  region->read(0, {memory->data() + 1, 1_MiB}, {.device = "cuda:0"}).wait();
  EXPECT_EQ(route().bytes_staged, 2 * kBlock + 1_MiB);
  EXPECT_TRUE(same(download(memory->data() + 1, 1_MiB), slice(data, 0, 1_MiB)));
}

TEST_F(DirectOnDouble, TheRightBytesOrAnError_WhatLandsDamagedIsReadAgain) {
  prepare();
  enrol();
  cuda_double().corrupt_sum(1);
  read();
  EXPECT_THAT(route().detours, ElementsAre(AllOf(Field(&Detour::reason, HasSubstr("checksum")),
                                                 Field(&Detour::bytes, 1_MiB))));
  EXPECT_TRUE(same(on_gpu(), data));
  tamper(cluster->node(0).pid(),
         [](std::span<std::byte> slab) { slab[1_MiB + 5] ^= std::byte{1}; });
  EXPECT_ERROR(corrupt, "does not match its checksum", read());
}

TEST_F(DirectOnDouble, MemoryThatWasFreedAndAllocatedAgainIsNeverServedFromItsOldRegistration) {
  prepare();
  cuda_double().allow_free_while_registered(true);
  cuda_double().reuse_addresses(true);
  enrol();
  const std::byte* const address = memory->data();
  memory.reset();
  ASSERT_EQ(memory.emplace(kSize).data(), address);
  expect_staged_read("not registered");
  const Bytes fresh = random_bytes(kSize, 3);
  upload(memory->data(), fresh);
  write();
  EXPECT_EQ(route().bytes_direct, 0);
  EXPECT_TRUE(same(read_all(*region), fresh));
}

TEST_F(DirectOnDouble, AcrossSocketsSlowNicsStayDirect) {
  prepare({.topology = topology("SYS", "SYS")});
  enrol();
  EXPECT_EQ(registration.method(), Method::dma_buf);
  EXPECT_THAT(registration.reason(), HasSubstr("host memory is not expected to be clearly faster"));
}

TEST_F(DirectOnDouble, AcrossSocketsAFastNicIsStagedUnlessGpuDirectIsAskedFor) {
  const Descriptor nic = make_fast_nic();
  for (const std::string gpudirect : {"auto", "on"}) {
    pool = connect("embedded", {.transport = Transport::rdma,
                                .embedded_memory = 8_MiB,
                                .rdma_devices = "fast",
                                .gpudirect = gpudirect,
                                .topology = topology("SYS", "PIX", "fast")});
    enrol();
    EXPECT_EQ(registration.method(), gpudirect == "on" ? Method::dma_buf : Method::staging);
    EXPECT_THAT(registration.reason(), HasSubstr("GB/s are expected through host memory"));
    registration = {};
    pool.reset();
  }
  shell("rdma link delete fast");
}

TEST_F(DirectOnDouble, AGpuUsesItsNearestNicAndTheOtherOnlyWhileThatIsDown) {
  prepare({.topology = topology("NODE", "PIX")});
  enrol();
  EXPECT_THAT(route().nics, ElementsAre("client1"));
  EXPECT_THAT(route().reason, HasSubstr("PIX"));
  const std::uint64_t far_bytes = rail_totals(*pool, "client0").bytes;
  read();
  expect_no_staging();
  EXPECT_EQ(rail_totals(*pool, "client0").bytes, far_bytes);

  upload(memory->data(), Bytes(kSize));
  const Shaping cut("client1", "netem loss 100%");
  read();
  EXPECT_TRUE(same(on_gpu(), data));
  write();
  EXPECT_EQ(rail_totals(*pool, "client0").bytes, far_bytes + 2 * kSize);
  EXPECT_EQ(route().bytes_staged, 2 * kSize);
}

#endif

}  // namespace
}  // namespace farspan::test
