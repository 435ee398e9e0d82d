// Device memory for a NIC.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "base/units.hpp"
#include "cuda_double/gpu_support.hpp"
#include "device/segments.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using cuda::DeviceAttribute;
using ::testing::HasSubstr;

class Exposing : public GpuTest {
 protected:
  static device::Backend& gpu() { return device::backend("cuda:0"); }
  static bool has(DeviceAttribute attribute) { return cuda::optional_attribute(0, attribute) != 0; }

  /// Expects what the GPU's attributes promise for memory that is `reachable`, or is not.
  static void expect_exposure(std::byte* data, bool reachable) {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    const Buffer buffer{data + page + 5, page};
    if (!reachable || !has(DeviceAttribute::rdma_supported)) {
      EXPECT_ERROR(unsupported, "no NIC can reach", gpu().expose(buffer));
      return;
    }
    const device::Exposure exposure = gpu().expose(buffer);
    EXPECT_EQ(exposure.pages.data(), data + page);
    EXPECT_EQ(exposure.pages.size(), 2 * page);
    EXPECT_EQ(!!exposure.dma_buf, has(DeviceAttribute::dma_buf_supported))
        << exposure.why_no_dma_buf;
    EXPECT_EQ(!!exposure.dma_buf, exposure.why_no_dma_buf.empty());
    if (exposure.dma_buf) {
      EXPECT_EQ(fcntl(exposure.dma_buf.get(), F_GETFD), FD_CLOEXEC);
    }
    EXPECT_NO_THROW(gpu().flush_remote_writes());
  }
};

TEST_F(Exposing, BusIdIsTheMachineGraphs) {
  EXPECT_THAT(gpu().bus_id(), ::testing::MatchesRegex("[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\\.0"));
}

TEST_F(Exposing, PlainMemoryComesInWholePagesAndGetsSynchronousCopies) {
  const PlainMemory memory(4_MiB);
  expect_exposure(memory.data(), true);
  unsigned synchronous = 0;
  must(cuda::driver().pointer_get_attribute(&synchronous, cuda::PointerAttribute::sync_memops,
                                            cuda::address(memory.data())));
  EXPECT_EQ(synchronous != 0, has(DeviceAttribute::rdma_supported));
}

TEST_F(Exposing, FramesComeInWholePages) {
  expect_exposure(gpu().allocate(4_MiB)->data(),
                  has(DeviceAttribute::rdma_with_virtual_memory_supported));
}

TEST_F(Exposing, ManagedMemoryIsRefused) {
  cuda::Address memory = 0;
  must(extra_driver().mem_alloc_managed(&memory, 4_MiB, cuda::kAttachGlobal));
  EXPECT_ERROR(unsupported, "managed memory; allocate it with cudaMalloc",
               gpu().expose({cuda::pointer(memory), 4_MiB}));
  must(cuda::driver().mem_free(memory));
}

TEST_F(Exposing, VirtualMemoryWithoutTheFlagIsRefused) {
  expect_exposure(Segments({0}).data(), false);
}

TEST_F(Exposing, WhatIsNotDeviceMemoryIsAnInvalidArgument) {
  Bytes host(64);
  const PlainMemory memory(4_MiB);
  EXPECT_ERROR(invalid_argument, "host memory", gpu().expose(host));
  EXPECT_ERROR(invalid_argument, "allocation ends", gpu().expose({memory.data(), 4_MiB + 1}));
  EXPECT_ERROR(invalid_argument, "empty", gpu().expose({memory.data(), 0}));
}

using ExposingOnDouble = Exposing;

TEST_F(ExposingOnDouble, DmaBufCoversThePagesOfASmallAllocation) {
  const PlainMemory memory(100);
  upload(memory.data(), filled(100, 7));
  const device::Exposure exposure = gpu().expose({memory.data() + 1, 99});
  const auto window =
      cuda_double_bus().open_dma_buf(exposure.dma_buf.get(), 0, exposure.pages.size());
  ASSERT_TRUE(window && window->error == 0);
  EXPECT_TRUE(same_bytes({window->bytes, 100}, filled(100, 7)));
  cuda_double_bus().close(window->id);
}

TEST_F(ExposingOnDouble, EveryMappingMustBeCapable) {
  const Segments segments({0, 0, 0}, 2);
  EXPECT_TRUE(gpu().expose({segments.data(), 2 * segments.page()}).dma_buf);
  EXPECT_ERROR(unsupported, "without gpuDirectRDMACapable",
               gpu().expose({segments.data(), 2 * segments.page() + 1}));
  device::Backend& other = device::backend("cuda:1");
  EXPECT_ERROR(unsupported, "virtual memory, for which this GPU lacks",
               other.expose({other.allocate(1)->data(), 1}));
}

TEST_F(ExposingOnDouble, PoolMemoryIsRefused) {
  const cuda::OwnedStream stream(0);
  cuda::Address memory = 0;
  must(extra_driver().mem_alloc_async(&memory, 1_MiB, stream.get()));
  EXPECT_ERROR(unsupported, "instead of cudaMallocAsync", gpu().expose({cuda::pointer(memory), 1}));
  must(extra_driver().mem_free_async(memory, stream.get()));
}

TEST_F(ExposingOnDouble, MissingAndUnknownFeaturesAreAlike) {
  const PlainMemory memory(1_MiB);
  for (const int value : {0, -1}) {
    cuda_double().set_attribute(0, DeviceAttribute::dma_buf_supported, value);
    const device::Exposure exposure = gpu().expose({memory.data(), 1_MiB});
    EXPECT_FALSE(exposure.dma_buf);
    EXPECT_EQ(exposure.pages.size(), 1_MiB);
    EXPECT_THAT(exposure.why_no_dma_buf, HasSubstr("open kernel driver"));
    cuda_double().set_attribute(0, DeviceAttribute::rdma_supported, value);
    EXPECT_ERROR(unsupported, "lacks GPUDirect RDMA", gpu().expose({memory.data(), 1}));
    cuda_double().repair();
  }
}

TEST_F(ExposingOnDouble, FailedExportLeavesTheAddressForPeermem) {
  const PlainMemory memory(1_MiB);
  cuda_double().fail_call("cuMemGetHandleForAddressRange", 0, cuda::Result::not_supported);
  const device::Exposure exposure = gpu().expose({memory.data(), 1_MiB});
  EXPECT_FALSE(exposure.dma_buf);
  EXPECT_EQ(exposure.pages.data(), memory.data());
  EXPECT_THAT(exposure.why_no_dma_buf, HasSubstr("CUDA_ERROR_NOT_SUPPORTED"));
}

TEST_F(ExposingOnDouble, FlushesOnlyWhereItIsNeededAndOffered) {
  const PlainMemory memory(1_MiB);
  const auto flushes = [&](int ordering, int options) {
    cuda_double().set_attribute(0, DeviceAttribute::rdma_writes_ordering, ordering);
    cuda_double().set_attribute(0, DeviceAttribute::rdma_flush_options, options);
    std::ignore = gpu().expose({memory.data(), 1});
    const std::uint64_t questions = cuda_double().calls("cuDeviceGetAttribute");
    gpu().flush_remote_writes();
    EXPECT_EQ(cuda_double().calls("cuDeviceGetAttribute"), questions);
    return cuda_double().events().back() == "flush";
  };
  EXPECT_TRUE(flushes(0, 1));
  EXPECT_TRUE(flushes(0, 3));
  EXPECT_FALSE(flushes(0, 2));
  EXPECT_FALSE(flushes(100, 1));
  EXPECT_FALSE(flushes(200, 1));
  EXPECT_FALSE(flushes(-1, -1));
}

}  // namespace
}  // namespace farspan::test
