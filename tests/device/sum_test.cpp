// Checksums on the device.

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/units.hpp"
#include "codec/block.hpp"
#include "codec/crc_kernel.hpp"
#include "cuda_double/gpu_support.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using codec::kBlockBytes;
using codec::kRunBlocks;
using codec::kRunBytes;
using device::Summer;
using Sums = std::vector<std::uint32_t>;

static_assert(Summer::kBlockBytes == kBlockBytes && Summer::kRunBlocks == kRunBlocks);

class Summing : public GpuTest {
 protected:
  static constexpr std::uint32_t kUntouched = 0x5a5a5a5a;

  static device::Backend& gpu() { return device::backend("cuda:0"); }

  static bool finishes(Summer& summer) {
    const std::uint64_t mark = summer.mark();
    return eventually([&] { return summer.reached() == mark; });
  }

  static Sums on_host(const std::byte* data, std::size_t stride, std::size_t blocks) {
    Sums sums(blocks);
    for (std::size_t i = 0; i < blocks; ++i) {
      codec::sum(data + i / kRunBlocks * stride + i % kRunBlocks * kBlockBytes, 1, &sums[i]);
    }
    return sums;
  }

  /// Also checks that the words on either side of the sums are left alone.
  static Sums on_device(Summer& summer, const std::byte* data, std::size_t stride,
                        std::size_t blocks) {
    const auto staging = gpu().allocate_staging((blocks + 2) * sizeof(std::uint32_t));
    auto* words = reinterpret_cast<std::uint32_t*>(staging->data());
    std::fill_n(words, blocks + 2, kUntouched);
    summer.sum(data, stride, blocks, words + 1);
    EXPECT_TRUE(finishes(summer));
    EXPECT_EQ(words[0], kUntouched);
    EXPECT_EQ(words[blocks + 1], kUntouched);
    return {words + 1, words + 1 + blocks};
  }
};

TEST_F(Summing, AgreesWithTheCodec) {
  const Bytes bytes = random_bytes(4_MiB, 1);
  const DeviceBytes memory(bytes);
  const auto summer = gpu().make_summer();
  for (const std::size_t blocks : {0, 1, 7, 8, 9, 16, 17, 41, 256}) {
    for (const std::size_t stride : {kRunBytes, kRunBytes + 16, 3 * kRunBytes}) {
      for (const std::size_t offset : {0, 16, 4080}) {
        EXPECT_EQ(on_device(*summer, memory.data() + offset, stride, blocks),
                  on_host(bytes.data() + offset, stride, blocks))
            << blocks << " blocks at " << offset << ", stride " << stride;
      }
    }
  }
}

TEST_F(Summing, EveryByteOfABlockCounts) {
  // Block n is zeros but for its byte n, and the last one ends with the allocation.
  Bytes bytes(kBlockBytes * kBlockBytes);
  for (std::size_t n = 0; n < kBlockBytes; ++n) bytes[n * kBlockBytes + n] = std::byte{1} << n % 8;
  const DeviceBytes memory(bytes);
  EXPECT_EQ(on_device(*gpu().make_summer(), memory.data(), kRunBytes, kBlockBytes),
            on_host(bytes.data(), kRunBytes, kBlockBytes));
}

TEST_F(Summing, FollowsItsCopiesAndWaitsForNoOtherStream) {
  const Bytes bytes = random_bytes(1_MiB, 2);
  const DeviceBytes memory(filled(bytes.size(), 0));
  const auto source = gpu().allocate_staging(bytes.size());
  std::memcpy(source->data(), bytes.data(), bytes.size());
  const auto sums = gpu().allocate_staging(4_KiB);
  auto* words = reinterpret_cast<std::uint32_t*>(sums->data());
  const auto summer = gpu().make_summer();

  const Gate gate(nullptr);
  summer->copy(memory.data(), source->data(), bytes.size());
  summer->sum(memory.data(), kRunBytes, 256, words);
  ASSERT_TRUE(finishes(*summer));
  EXPECT_TRUE(gate.holds());
  EXPECT_EQ(Sums(words, words + 256), on_host(bytes.data(), kRunBytes, 256));
}

TEST_F(Summing, RefusesWhatWouldFault) {
  const DeviceBytes memory(filled(1_MiB, 0));
  const auto summer = gpu().make_summer();
  EXPECT_ERROR(invalid_argument, "multiples of 16", on_device(*summer, memory.data() + 8, 0, 1));
  EXPECT_ERROR(invalid_argument, "multiples of 16",
               on_device(*summer, memory.data(), kRunBytes + 8, 17));
  std::uint32_t pageable = 0;
  EXPECT_ERROR(device, "address for staging", summer->sum(memory.data(), 0, 1, &pageable));
  EXPECT_TRUE(finishes(*summer));
}

TEST_F(Summing, HighestPriorityIsTheDevicesGreatest) {
  int greatest = 0;
  int priority = 1;
  must(cuda::driver().stream_priority_range(nullptr, &greatest));
  const cuda::OwnedStream stream(0, cuda::Priority::highest);
  must(extra_driver().stream_get_priority(stream.get(), &priority));
  EXPECT_EQ(priority, greatest);
}

using SummingOnDouble = Summing;

TEST_F(SummingOnDouble, SummersShareOneKernelAndHaveStreamsWithPriority) {
  gpu().check_can_sum();
  const std::uint64_t loads = cuda_double().calls("cuModuleLoadData");
  const std::uint64_t streams = cuda_double().calls("cuStreamCreateWithPriority");
  gpu().make_summer().reset();
  EXPECT_EQ(cuda_double().calls("cuModuleLoadData"), loads);
  EXPECT_EQ(cuda_double().calls("cuStreamCreateWithPriority"), streams + 1);
}

TEST_F(SummingOnDouble, GpuThatCannotRunTheKernelIsRefusedWithTheFix) {
  // In a fresh process, where nothing has been loaded.
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(
      {
        cuda_double().fail_call("cuModuleLoadData", 0, cuda::Result::no_binary_for_gpu);
        const bool refused =
            throws(ErrorCode::unsupported, "compute capability", [] { gpu().check_can_sum(); });
        gpu().check_can_sum();
        _exit(refused ? 0 : 1);
      },
      ::testing::ExitedWithCode(0), "");
}

TEST_F(SummingOnDouble, CorruptionHitsTheChosenLaunchAndStaysInMemory) {
  Bytes bytes = random_bytes(2 * kBlockBytes, 3);
  const DeviceBytes memory(bytes);
  const auto summer = gpu().make_summer();
  cuda_double().corrupt_sum(1);
  EXPECT_EQ(on_device(*summer, memory.data(), 0, 2), on_host(bytes.data(), 0, 2));
  bytes[0] = ~bytes[0];
  for (int launch = 0; launch < 2; ++launch) {
    EXPECT_EQ(on_device(*summer, memory.data(), 0, 2), on_host(bytes.data(), 0, 2));
  }
  EXPECT_TRUE(same_bytes(memory.contents(), bytes));
}

}  // namespace
}  // namespace farspan::test
