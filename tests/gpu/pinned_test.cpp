// With pin-slabs, a GPU copies from a node's shared memory by itself.

#include <gmock/gmock.h>

#include "gpu/fixture.hpp"

namespace farspan::test {
namespace {

class GpuPinnedSlabsOnDouble : public GpuPoolTest {
 protected:
  void SetUp() override {
    GpuPoolTest::SetUp();
    if (HasFatalFailure() || IsSkipped()) return;
    connect_with({.pin_slabs = true});
    buffer.emplace(filled(kRegionBytes, 0));
  }

  void TearDown() override {
    buffer.reset();
    GpuPoolTest::TearDown();
  }

  void read() const { region->read(0, *buffer, on_gpu()).wait(); }

  std::optional<DeviceBytes> buffer;
};

#ifdef FARSPAN_HAS_KERNELS

TEST_P(GpuPinnedSlabsOnDouble, OnlyTheLastPartOfABlockIsStagedAndThePinsEndWithTheHandle) {
  read();
  EXPECT_TRUE(same_bytes(buffer->contents(), original()));
  const Route route = pool->routes().at(0);
  EXPECT_EQ(route.bytes_direct, 8_MiB);
  EXPECT_EQ(route.bytes_staged, 4_KiB);
  const std::uint64_t pinned = cuda_double().pinned_bytes();
  region.reset();
  EXPECT_TRUE(eventually([&] { return cuda_double().pinned_bytes() + 8_MiB < pinned; }));
}

TEST_P(GpuPinnedSlabsOnDouble, TheRightBytesOrAnError_WhatLandsDamagedIsReadAgain) {
  cuda_double().corrupt_sum(2);
  read();
  EXPECT_TRUE(same_bytes(buffer->contents(), original()));
  EXPECT_EQ(pool->routes().at(0).bytes_staged, 1_MiB + 4_KiB);
}

TEST_P(GpuPinnedSlabsOnDouble, TheRightBytesOrAnError_APinDoesNotOutliveItsRegion) {
  region->publish("r");
  read();
  pool->remove("r");
  EXPECT_TRUE(eventually([&] {
    return throws(ErrorCode::lost, "", [&] {
      region->read(0, {buffer->data(), 1_MiB}, on_gpu()).wait();
    });
  }));
}

TEST_P(GpuPinnedSlabsOnDouble, NothingFallsBackSilently_AGpuThatCannotPinSaysSo) {
  const auto other = device::backend("cuda:1").allocate(1_MiB);
  EXPECT_ERROR(unsupported, "pin-slabs is on, but cannot serve cuda:1",
               region->read(0, {other->data(), 1_MiB}, {.device = "cuda:1"}));
}

#else

TEST_P(GpuPinnedSlabsOnDouble, NothingFallsBackSilently_ABuildWithoutNvccSaysSo) {
  EXPECT_ERROR(unsupported, "built without nvcc", read());
}

#endif

INSTANTIATE_TEST_SUITE_P(, GpuPinnedSlabsOnDouble, ::testing::Values("shm"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace farspan::test
