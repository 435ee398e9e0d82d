// Caches whose frames are on the device.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "gpu/fixture.hpp"

namespace farspan::test {
namespace {

class GpuCache : public GpuPoolTest {
 protected:
  static constexpr std::size_t kPage = 256_KiB;
  static constexpr std::size_t kPages = 32;

  static CacheOptions frames(std::size_t count, Mode mode = Mode::read, std::size_t page = kPage) {
    return {.device = "cuda:0", .budget = count * page, .page_bytes = page, .mode = mode};
  }

  /// Copies each page out by slow kernels, which must find it as it was pinned.
  ::testing::AssertionResult passes(Cache& cache, const Bytes& expected, std::size_t step = kPage) {
    const DeviceBytes seen(filled(kRegionBytes, 0));
    for (std::size_t at = 0; at < kRegionBytes; at += step) {
      const Pin pin = cache.pin(at, std::min(step, kRegionBytes - at), {.queue = queue()});
      if (cache.address() != nullptr && pin.data() != cache.address() + at) {
        return ::testing::AssertionFailure() << "the pin at " << at << " is elsewhere";
      }
      queue_pause(queue(), 1ms);
      queue_copy(queue(), seen.data() + at, pin.data(), pin.size());
    }
    finish_queue();
    return same_bytes(seen.contents(), expected);
  }

  void fill_by_kernels(Cache& cache, Bytes& expected, std::size_t offset, std::size_t size,
                       unsigned char value) {
    const Pin pin = cache.pin(offset, size, {.mode = Mode::write, .queue = queue()});
    queue_pause(queue(), 2ms);
    queue_fill(queue(), pin.data(), value, size);
    put(expected, offset, filled(size, value));
  }
};

class GpuCacheTiers : public GpuCache {};
class GpuCacheOnDouble : public GpuCache {};

TEST_P(GpuCache, FramesAreStoredAndReusedOnlyAfterTheirKernels) {
  Bytes expected = original();
  Cache cache = region->cache(frames(6, Mode::write));
  for (std::size_t page = 0; page < kPages; page += 2)
    fill_by_kernels(cache, expected, page * kPage + page, 70'001, page);
  EXPECT_TRUE(passes(cache, expected));
  fill_by_kernels(cache, expected, 0, kPage, 99);
  region->flush();
  EXPECT_TRUE(same_bytes(stored(), expected));
  EXPECT_EQ(cache.stats().frame_bytes, 6 * kPage);
}

TEST_P(GpuCache, ARegionLargerThanTheBudgetHasOneRangeOfAddresses) {
  Bytes expected = original();
  CacheOptions options = frames(3, Mode::write, device::backend("cuda:0").granularity());
  options.stable_addresses = true;
  Cache cache = region->cache(options);
  ASSERT_NE(cache.address(), nullptr);
  fill_by_kernels(cache, expected, 1_MiB + 3, 3_MiB, 1);
  fill_by_kernels(cache, expected, 6_MiB - 5, 2_MiB + 1000, 2);
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(passes(cache, expected, 2_MiB + 77));
  cache.close();
  EXPECT_TRUE(same_bytes(stored(), expected));
}

TEST_P(GpuCache, ReadsFollowTheQueueWhetherFromFramesOrDirect) {
  Cache cache = region->cache(frames(4, Mode::write));
  Bytes expected = original();
  fill_by_kernels(cache, expected, 100, 1000, 7);
  const DeviceBytes seen(filled(2_MiB, 0));
  const std::array<ReadItem, 3> items{{{0, {seen.data(), 4096}},
                                       {5_MiB + 1, {seen.data() + 4096, 100}},
                                       {1_MiB - 7, {seen.data() + 8192, 1_MiB + 500}}}};
  cache.gather(items, queue());
  for (const auto& [offset, buffer] : items) {
    EXPECT_TRUE(same_bytes(download(buffer.data(), buffer.size()),
                           {expected.data() + offset, buffer.size()}));
  }
  EXPECT_EQ(cache.stats().bytes_direct, 100U);
  EXPECT_ERROR(invalid_argument, "is not memory of cuda:0", cache.read(0, expected));
  EXPECT_ERROR(invalid_argument, "raise page_bytes", cache.pin(kPage - 1, 2));
}

TEST_P(GpuCache, WhatAPinWroteIsSeenInOtherQueuesOnceItIsLetGo) {
  Cache cache = region->cache(frames(4, Mode::write));
  const cuda::OwnedStream other(0);
  const DeviceBytes seen(filled(kPage, 0));
  for (const unsigned char value : {1, 2}) {
    {
      const Pin pin = cache.pin(0, kPage, {.mode = Mode::write, .queue = queue()});
      queue_pause(queue(), 50ms);
      queue_fill(queue(), pin.data(), value, kPage);
    }
    static_cast<void>(cache.pin(0, 1, {.queue = queue()}));
    if (value == 1) cache.read(0, {seen.data(), kPage}, other.get());
    const Bytes bytes = value == 1
                            ? seen.contents()
                            : download(cache.pin(0, kPage, {.queue = other.get()}).data(), kPage);
    EXPECT_TRUE(same_bytes(bytes, filled(kPage, value)));
  }
  EXPECT_ERROR(invalid_argument, "cudaStreamPerThread",
               cache.pin(0, 1, {.queue = reinterpret_cast<Queue>(2)}));
}

TEST_P(GpuCacheTiers, EvictedPagesStepDownAndComeBackWithoutThePool) {
  CacheOptions options = frames(4, Mode::write);
  options.tiers = {{"host", 34 * kPage}};
  int has_peer = 0;
  if (cuda::device_count() > 1) must(cuda::driver().can_access_peer(&has_peer, 0, 1));
  if (has_peer != 0) options.tiers.push_back({"cuda:1", 8 * kPage});
  options.prefetch = false;
  Cache cache = region->cache(options);
  Bytes expected = original();
  EXPECT_TRUE(passes(cache, expected));
  for (std::size_t page = 0; page < kPages; page += 3)
    fill_by_kernels(cache, expected, page * kPage, 5000, page);
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(passes(cache, expected));
  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.bytes_read, kRegionBytes);
  EXPECT_EQ(stats.tiers.front().where == "cuda:1", has_peer != 0);
  for (const TierStats& tier : stats.tiers) {
    EXPECT_GT(tier.hits, 0U) << tier.where;
    EXPECT_LE(tier.used_bytes, tier.budget);
  }
}

TEST_P(GpuCacheOnDouble, PeersComeInTheOrderOfTheMachineGraph) {
  const std::string file =
      std::filesystem::temp_directory_path() / ("farspan-matrix-" + std::to_string(getpid()));
  std::ofstream(file) << "\tGPU0\tGPU1\tGPU2\tGPU3\tCPU Affinity\tNUMA Affinity\n"
                         "GPU0\t X \tPIX\tSYS\tNV12\t0-7\t0\n"
                         "GPU1\tPIX\t X \tNV12\tSYS\t0-7\t0\n"
                         "GPU2\tSYS\tNV12\t X \tPIX\t8-15\t1\n"
                         "GPU3\tNV12\tSYS\tPIX\t X \t8-15\t1\n";
  connect_with({.topology = file});
  std::filesystem::remove(file);
  CacheOptions options = frames(4);
  options.tiers = {
      {"host", 20 * kPage}, {"cuda:2", 4 * kPage}, {"cuda:1", 4 * kPage}, {"cuda:3", 4 * kPage}};
  options.prefetch = false;
  Cache cache = region->cache(options);
  for (std::size_t page = 0; page < 10; ++page) static_cast<void>(cache.pin(page * kPage, 1));
  std::vector<std::pair<std::string, std::size_t>> held;
  for (const TierStats& tier : cache.stats().tiers)
    held.emplace_back(tier.where.substr(0, 6), tier.used_bytes / kPage);
  held.pop_back();
  EXPECT_EQ(held, (decltype(held){{"cuda:3", 4}, {"cuda:1", 2}, {"cuda:2", 0}}));
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(passes(cache, original()));
  EXPECT_EQ(cache.stats().bytes_read, kRegionBytes);
}

TEST_P(GpuCacheOnDouble, APeerThatCannotBeReachedIsRefusedAndAFailedTierCostsOnlyTime) {
  CacheOptions options = frames(4);
  options.tiers = {{"cuda:0", 1_MiB}};
  EXPECT_ERROR(invalid_argument, "own device", region->cache(options));
  options.tiers = {{"cuda:2", 16_MiB}};
  cuda_double().set_peer_access(0, 2, false);
  EXPECT_ERROR(unsupported, "no peer access to cuda:2", region->cache(options));
  options.tiers = {{"cuda:1", 16_MiB}};
  Cache cache = region->cache(options);
  EXPECT_TRUE(passes(cache, original()));
  cuda_double().fail_call("cuMemcpyDtoDAsync_v2", 0, cuda::Result::invalid_value);
  for (std::size_t at = 0; at < kPages * kPage; at += kPage) {
    EXPECT_TRUE(same_bytes(download(cache.pin(at, kPage).data(), kPage), original(at, kPage)));
  }
  EXPECT_EQ(cache.stats().tiers.front().used_bytes, 0U);
}

TEST_P(GpuCacheOnDouble, ClosingGivesBackAllThatItTook) {
  const auto cycle = [&] {
    CacheOptions options = frames(2, Mode::read, 2_MiB);
    options.tiers = {{"host", 4_MiB}, {"cuda:1", 2_MiB}};
    Cache cache = region->cache(options);
    EXPECT_TRUE(passes(cache, original(), 1_MiB + 1));
  };
  cycle();
  const std::uint64_t reserved = cuda_double().reserved_bytes();
  const std::uint64_t pinned = cuda_double().pinned_bytes();
  cycle();
  EXPECT_EQ(cuda_double().reserved_bytes(), reserved);
  EXPECT_EQ(cuda_double().pinned_bytes(), pinned);
}

RUN_ON(GpuCache, "tcp", "shm");
RUN_ON(GpuCacheTiers, "tcp");
INSTANTIATE_TEST_SUITE_P(, GpuCacheOnDouble, ::testing::Values("tcp"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace farspan::test
