// Frames, staging, and the check of the caller's buffers.

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/pages.hpp"
#include "base/units.hpp"
#include "cuda_double/gpu_support.hpp"
#include "device/segments.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using cuda::Result;

class CudaMemory : public GpuTest {
 protected:
  static const cuda::Driver& cu() { return cuda::driver(); }
  static device::Backend& gpu() { return device::backend("cuda:0"); }

  static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cu().mem_get_info(&free, &total));
    return free;
  }

  /// These bytes are accepted and usable, and not one more is.
  static void expect_exactly(std::byte* data, std::size_t size) {
    const ConstBuffer known = gpu().check({data + 3, size - 7});
    EXPECT_EQ(known.data(), data);
    EXPECT_EQ(known.size(), size);
    EXPECT_NO_THROW(gpu().check({data, size}));
    EXPECT_NO_THROW(gpu().check({data + size - 1, 1}));
    EXPECT_ERROR(invalid_argument, "allocation ends after 5 bytes",
                 gpu().check({data + size - 5, 6}));
    EXPECT_ERROR(invalid_argument, "allocation ends", gpu().check({data + 1, SIZE_MAX}));
    const Bytes bytes = random_bytes(size - 7, size);
    upload(data + 3, bytes);
    EXPECT_TRUE(same_bytes(download(data + 3, bytes.size()), bytes));
  }
};

TEST_F(CudaMemory, FramesAreAlignedDeviceMemory) {
  const auto frames = gpu().allocate(4_MiB);
  EXPECT_EQ(cuda::address(frames->data()) % 256, 0U);
  expect_exactly(frames->data(), 4_MiB);
}

TEST_F(CudaMemory, FreedFramesGoBackToTheDevice) {
  const std::size_t size = free_bytes() / 5 * 3;
  for (int round = 0; round < 2; ++round) EXPECT_NO_THROW(gpu().allocate(size).reset());
}

TEST_F(CudaMemory, TooManyFramesAreRefusedWithTheNumbers) {
  for (const std::size_t size : {512_GiB, SIZE_MAX}) {
    EXPECT_ERROR(no_space, "cannot allocate " + format_size(size) + " on cuda:0: it has",
                 gpu().allocate(size));
  }
}

TEST_F(CudaMemory, CheckTakesPlainAllocations) {
  for (const std::size_t size : {4_KiB, 4_MiB}) {
    cuda::Address memory = 0;
    must(cu().mem_alloc(&memory, size));
    expect_exactly(cuda::pointer(memory), size);
    must(cu().mem_free(memory));
  }
}

TEST_F(CudaMemory, CheckTakesStreamOrderedAllocations) {
  const cuda::OwnedStream stream(0);
  // The driver's pool grows in steps of 32 MiB, so the second lies across two of them.
  std::vector<cuda::Address> held;
  for (const std::size_t size : {4_MiB, 40_MiB}) {
    must(extra_driver().mem_alloc_async(&held.emplace_back(), size, stream.get()));
    stream.synchronize();
    expect_exactly(cuda::pointer(held.back()), size);
  }
  for (const auto memory : held) must(extra_driver().mem_free_async(memory, stream.get()));
}

TEST_F(CudaMemory, CheckTakesManagedMemory) {
  cuda::Address memory = 0;
  must(extra_driver().mem_alloc_managed(&memory, 4_MiB, cuda::kAttachGlobal));
  expect_exactly(cuda::pointer(memory), 4_MiB);
  must(cu().mem_free(memory));
}

TEST_F(CudaMemory, CheckFollowsMappingsUpToAHole) {
  const Segments segments({0, 0, 0, -1, 0});
  const std::size_t page = segments.page();
  expect_exactly(segments.data(), 3 * page);
  EXPECT_ERROR(invalid_argument, "allocation ends", gpu().check({segments.data(), 5 * page}));
  EXPECT_ERROR(invalid_argument, "not memory of", gpu().check({segments.data() + 3 * page, 1}));
  expect_exactly(segments.data() + 4 * page, page);
}

TEST_F(CudaMemory, CheckRefusesHostAndFreedMemory) {
  const Bytes pageable(64);
  const auto pinned = gpu().allocate_staging(64);
  const std::byte* freed = gpu().allocate(64)->data();
  EXPECT_ERROR(invalid_argument, "host memory", gpu().check(pageable));
  EXPECT_ERROR(invalid_argument, "host memory", gpu().check({pinned->data(), 64}));
  EXPECT_ERROR(invalid_argument, "freed", gpu().check({freed, 64}));
  EXPECT_ERROR(invalid_argument, "not memory of cuda:0", gpu().check({nullptr, 64}));
  EXPECT_EQ(gpu().check({}).size(), 0U);
}

TEST_F(CudaMemory, AllocationIdNamesOneAllocationWhileItLives) {
  auto first = std::make_optional<PlainMemory>(4_MiB);
  const std::byte* address = first->data();
  const std::uint64_t id = gpu().allocation_id(address);
  EXPECT_NE(id, 0U);
  EXPECT_EQ(gpu().allocation_id(address + 4_MiB - 1), id);
  first.reset();
  EXPECT_EQ(gpu().allocation_id(address), 0U);
  const PlainMemory second(4_MiB);
  EXPECT_NE(gpu().allocation_id(second.data()), 0U);
  EXPECT_NE(gpu().allocation_id(second.data()), id);
}

TEST_F(CudaMemory, HostMemoryHasNoAllocationId) {
  EXPECT_EQ(gpu().allocation_id(Bytes(64).data()), 0U);
  EXPECT_EQ(gpu().allocation_id(gpu().allocate_staging(64)->data()), 0U);
  EXPECT_EQ(gpu().allocation_id(nullptr), 0U);
}

/// As a client sees a node's memory.
Pages read_only_mapping(const Bytes& bytes) {
  const Descriptor file("make a file", [] { return memfd_create("test", MFD_CLOEXEC); });
  EXPECT_EQ(write(file.get(), bytes.data(), bytes.size()), static_cast<ssize_t>(bytes.size()));
  return Pages::shared(file.get(), bytes.size(), false);
}

TEST_F(CudaMemory, EveryDeviceCopiesFromAReadOnlyPin) {
  const Bytes bytes = random_bytes(1_MiB, 1);
  const Pages mapping = read_only_mapping(bytes);
  if (cuda::optional_attribute(0, cuda::DeviceAttribute::read_only_host_register_supported) == 0) {
    EXPECT_ERROR(unsupported, "cannot pin read-only", gpu().pin_read_only(mapping));
    return;
  }
  const auto pin = gpu().pin_read_only(mapping);
  EXPECT_EQ(pin->data(), mapping.data());
  for (const int ordinal : {0, cuda::device_count() - 1}) {
    device::Backend& each = device::backend(fmt::format("cuda:{}", ordinal));
    const auto frames = each.allocate(bytes.size());
    const auto back = each.allocate_staging(bytes.size());
    std::memset(back->data(), 0, bytes.size());
    each.make_copier(device::Direction::to_device)->copy(frames->data(), pin->data(), bytes.size());
    each.make_copier(device::Direction::to_host)->copy(back->data(), frames->data(), bytes.size());
    EXPECT_TRUE(same_bytes({back->data(), bytes.size()}, bytes));
  }
}

using CudaMemoryOnDouble = CudaMemory;

TEST_F(CudaMemoryOnDouble, AllocationIdChangesWhenAnAddressComesBack) {
  cuda_double().reuse_addresses(true);
  const auto allocate_and_free = [](auto memory) {
    return std::pair(memory->data(), gpu().allocation_id(memory->data()));
  };
  const auto plain = allocate_and_free(std::make_unique<PlainMemory>(2_MiB));
  const auto frames = allocate_and_free(gpu().allocate(2_MiB));
  const auto next_frames = allocate_and_free(gpu().allocate(2_MiB));
  const auto next_plain = allocate_and_free(std::make_unique<PlainMemory>(2_MiB));
  EXPECT_EQ(next_plain.first, plain.first);
  EXPECT_NE(next_plain.second, plain.second);
  EXPECT_EQ(next_frames.first, frames.first);
  EXPECT_NE(next_frames.second, frames.second);
}

TEST_F(CudaMemoryOnDouble, ReadOnlyPinEndsWithItsOwner) {
  const Pages mapping = read_only_mapping(Bytes(64_KiB));
  const std::uint64_t before = cuda_double().pinned_bytes();
  auto pin = gpu().pin_read_only(mapping);
  EXPECT_EQ(cuda_double().pinned_bytes(), before + 64_KiB);
  pin.reset();
  EXPECT_EQ(cuda_double().pinned_bytes(), before);
}

TEST_F(CudaMemoryOnDouble, ReadOnlyPinIsRefusedWithTheCause) {
  const Pages mapping = read_only_mapping(Bytes(64_KiB));
  EXPECT_ERROR(unsupported, "cuda:1 or its driver",
               device::backend("cuda:1").pin_read_only(mapping));
  EXPECT_ERROR(invalid_argument, "not a mapping", gpu().pin_read_only({mapping.data() + 1, 1}));
  EXPECT_ERROR(invalid_argument, "not a mapping", gpu().pin_read_only({}));
  cuda_double().fail_call("cuMemHostRegister_v2", 0, Result::invalid_value);
  EXPECT_ERROR(unsupported, "CUDA_ERROR_INVALID_VALUE", gpu().pin_read_only(mapping));
  cuda_double().fail_call("cuMemHostRegister_v2", 0, Result::out_of_memory);
  EXPECT_ERROR(no_space, "cannot pin 64 KiB", gpu().pin_read_only(mapping));
}

TEST_F(CudaMemoryOnDouble, CheckRefusesAnotherDevicesMemory) {
  const auto other = device::backend("cuda:1").allocate(64);
  EXPECT_NO_THROW(device::backend("cuda:1").check({other->data(), 64}));
  EXPECT_ERROR(invalid_argument, "it is on cuda:1", gpu().check({other->data(), 64}));
  const Segments mixed({0, 1});
  EXPECT_ERROR(invalid_argument, "it is on cuda:1", gpu().check({mixed.data(), mixed.page() + 1}));
}

TEST_F(CudaMemoryOnDouble, StagingIsPinnedToThePageAndUsedAgain) {
  const std::size_t size = 3_MiB + 1;
  const std::uint64_t expected = cuda_double().pinned_bytes() + 3_MiB + sysconf(_SC_PAGESIZE);
  gpu().allocate_staging(size).reset();
  EXPECT_EQ(cuda_double().pinned_bytes(), expected);
  const auto again = device::backend("cuda:1").allocate_staging(size);
  EXPECT_EQ(cuda_double().pinned_bytes(), expected);
  EXPECT_NE(gpu().allocate_staging(size)->data(), again->data());
}

TEST_F(CudaMemoryOnDouble, FailedAllocationLeavesNothingBehind) {
  const std::size_t free = free_bytes();
  const std::uint64_t reserved = cuda_double().reserved_bytes();
  for (const char* step : {"cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    SCOPED_TRACE(step);
    cuda_double().fail_call(step, 0, Result::invalid_value);
    EXPECT_ERROR(device, "CUDA_ERROR_INVALID_VALUE", gpu().allocate(1_MiB));
    EXPECT_EQ(free_bytes(), free);
    EXPECT_EQ(cuda_double().reserved_bytes(), reserved);
  }
}

TEST_F(CudaMemoryOnDouble, StagingThatCouldNotBePinnedIsNotKept) {
  const std::uint64_t pinned = cuda_double().pinned_bytes();
  cuda_double().fail_call("cuMemHostRegister_v2", 0, Result::out_of_memory);
  EXPECT_ERROR(no_space, "cannot pin 7 MiB", gpu().allocate_staging(7_MiB));
  const auto staging = gpu().allocate_staging(7_MiB);
  EXPECT_EQ(cuda_double().pinned_bytes(), pinned + 7_MiB);
}

}  // namespace
}  // namespace farspan::test
