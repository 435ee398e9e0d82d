// Reads that a persistent kernel puts in place, through the real gpudev and gpudev_double.cpp.

#include <gmock/gmock.h>

#include "gpu/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::HasSubstr;

class GpudevOnDouble : public GpuPoolTest {
 protected:
  [[nodiscard]] Route route() const { return pool->routes().at(0); }

  /// Of whole blocks.
  void expect_right_read(const Region& from, std::size_t offset, std::size_t size) const {
    const DeviceBytes target(filled(size, 0xEE));
    from.read(offset, {target.data(), size}, on_gpu()).wait();
    EXPECT_TRUE(same_bytes(target.contents(), original(offset, size)));
  }
};
RUN_ON(GpudevOnDouble, );
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpudevOnDouble);

TEST_P(GpudevOnDouble, ReadsGoStraightToTheGpuAndTheRouteSaysHow) {
  const bool splits = std::getenv("NIC_DOUBLE_SPLITS") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(route().method, Method::gpudev);
  EXPECT_THAT(route().reason, HasSubstr(splits ? "into the GPU's memory" : "cannot split frames"));
  expect_right_read(*region, 0, 8_MiB);
  expect_right_read(*region, 12_KiB, 4_KiB);
  EXPECT_EQ(route().bytes_direct, 8_MiB + 4_KiB);
  EXPECT_EQ(route().bytes_staged, 0);
}

TEST_P(GpudevOnDouble, StripesAreInterleavedInPlace) {
  cluster->add_node(32_MiB);
  connect_with({.hedge = 1min, .failover = 1min});
  Region striped = pool->create_scratch(6_MiB, {.redundancy = erasure(2, 1)});
  striped.write(0, original(0, 6_MiB)).wait();
  expect_right_read(striped, 0, 6_MiB);
  EXPECT_EQ(route().bytes_direct, 6_MiB);
}

TEST_P(GpudevOnDouble, TheKernelEndsWhenIdleAndIsStartedAgain) {
  const auto placers = [] {
    return cuda_double().calls("cuLaunchKernel") -
           std::ranges::count(cuda_double().events(), "sum");
  };
  for (int round = 0; round < 3; ++round) {
    const std::uint64_t before = placers();
    expect_right_read(*region, 0, 1_MiB);
    EXPECT_GT(placers(), before);
    std::this_thread::sleep_for(500ms);
  }
  EXPECT_EQ(route().bytes_direct, 3_MiB);
}

TEST_P(GpudevOnDouble, ABlockThatLandsWrongIsFetchedAgainThroughStaging) {
  cuda_double().corrupt_sum(0);
  expect_right_read(*region, 0, 4_MiB);
  EXPECT_GT(route().bytes_staged, 0);
  EXPECT_EQ(route().bytes_staged + route().bytes_direct, 4_MiB);
}

TEST_P(GpudevOnDouble, NothingTouchesTheBufferOfACancelledRead) {
  const DeviceBytes target(filled(8_MiB, 0));
  for (int round = 0; round < 12; ++round) {
    {
      const Transfer read = region->read(0, {target.data(), target.size()}, on_gpu());
      std::this_thread::sleep_for(round * 2ms);
    }
    upload(target.data(), filled(8_MiB, round));
    // What was on its way has come by the time that this has.
    EXPECT_TRUE(same_bytes(stored(), original()));
    ASSERT_TRUE(same_bytes(target.contents(), filled(8_MiB, round)));
  }
}

TEST_P(GpudevOnDouble, WritesAndOtherGpusGoThroughStagingAndSaySo) {
  const DeviceBytes source(original(4_KiB, 1_MiB));
  region->write(0, {source.data(), source.size()}, on_gpu()).wait();
  EXPECT_TRUE(same_bytes(stored(0, 1_MiB), original(4_KiB, 1_MiB)));
  EXPECT_THAT(route().detours.at(0).reason, HasSubstr("only reads for the GPU in dpdk-gpu"));
  const auto elsewhere = device::backend("cuda:1").allocate(1_MiB);
  region->read(0, {elsewhere->data(), 1_MiB}, {.device = "cuda:1"}).wait();
  EXPECT_EQ(pool->routes().at(1).bytes_staged, 1_MiB);
}

TEST_P(GpudevOnDouble, AKernelThatCannotStartCostsOnlyTime) {
  cuda_double().fail_call("cuLaunchKernel", 0, cuda::Result::invalid_value);
  expect_right_read(*region, 0, 8_MiB);
  EXPECT_GT(route().bytes_staged, 0);
  EXPECT_TRUE(same_bytes(stored(), original()));
}

}  // namespace
}  // namespace farspan::test
