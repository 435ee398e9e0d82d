// Feeds, on the double and on a GPU.

#include "array/fixture.hpp"

namespace farspan::test {
namespace {

class Feeds : public KernelTest {
 protected:
  [[nodiscard]] Feed make(StreamOptions options) const {
    options.device = "cuda:0";
    options.queue = queue();
    return region->feed(options);
  }

  /// The results have a sum for each chunk, and then the blocks that failed.
  void start(const Feed& feed, const DeviceBytes& results, bool inverts = false) const {
    auto* const sums = reinterpret_cast<Number*>(results.data());
    const std::size_t chunks = results.size() / sizeof(Number) - 1;
    bodies::Consume body{feed.view(), sums, &sums[chunks], inverts};
    consume_kernel.launch(static_cast<cuda::Stream>(queue()), kBlocks, 64, &body);
  }

  static Bytes zeros_for(std::size_t chunks) { return filled((chunks + 1) * sizeof(Number), 0); }

  static Number sum_of(Range range) {
    Number sum = 0;
    for (const std::byte byte : original(range.offset, range.size)) {
      sum += static_cast<Number>(byte) * ++range.offset;
    }
    return sum;
  }

  static constexpr unsigned kBlocks = 6;
};

using FeedsOnEveryTransport = Feeds;

TEST_P(FeedsOnEveryTransport, OneLaunchUsesEveryChunkAndWritesItBack) {
  // Fewer frames than blocks.
  Feed feed = make({.budget = 1_MiB, .chunk_bytes = 256_KiB, .mode = Mode::write});
  Numbers expected;
  for (std::uint64_t at = 0; at < kRegionBytes; at += 256_KiB) {
    expected.push_back(sum_of({at, std::min(256_KiB, kRegionBytes - at)}));
  }
  const DeviceBytes results(zeros_for(expected.size()));
  start(feed, results, true);
  feed.wait();

  expected.push_back(0);
  EXPECT_EQ(values_of(results.contents()), expected);
  Bytes inverted = original();
  for (std::byte& byte : inverted) byte = ~byte;
  EXPECT_TRUE(same_bytes(stored(), inverted));
  EXPECT_LE(feed.stats().frame_bytes, 1_MiB);
}

TEST_P(FeedsOnEveryTransport, NeedNoOtherKernel) {
  connect_with({.pin_slabs = true});
  Feed feed = make({.budget = 1_MiB, .chunk_bytes = 256_KiB});
  const DeviceBytes results(zeros_for(33));
  start(feed, results);
  feed.wait();
  EXPECT_EQ(pool->routes().at(0).bytes_direct, 0);
  EXPECT_GE(pool->routes().at(0).bytes_staged, kRegionBytes);
}

TEST_P(Feeds, FollowAnOrderOfMoreChunksThanTheBeltHasSlots) {
  std::vector<Range> order;
  Numbers expected;
  for (std::uint64_t index = 0; index < kernel::Belt::kSlots + 200; ++index) {
    expected.push_back(sum_of(order.emplace_back(Range{index * 7919 % 8_MiB, index % 300})));
  }
  Feed feed = make({.budget = 4_MiB, .order = order});
  const DeviceBytes results(zeros_for(order.size()));
  ASSERT_TRUE(eventually([&] { return feed.stats().chunks == kernel::Belt::kSlots; }));
  start(feed, results);
  feed.wait();
  expected.push_back(0);
  EXPECT_EQ(values_of(results.contents()), expected);
}

TEST_P(Feeds, AFailedFetchReachesEveryBlockAndTheHost) {
  cluster->node(1).kill();
  Feed feed = make({.budget = 1_MiB, .chunk_bytes = 256_KiB});
  const DeviceBytes results(zeros_for(33));
  start(feed, results);
  EXPECT_ERROR(unavailable, cluster->address(1), feed.wait());
  EXPECT_EQ(values_of(results.contents()).back(), kBlocks);
}

TEST_P(Feeds, WaitingWithoutAKernelIsAnError) {
  Feed feed = make({.budget = 1_MiB, .chunk_bytes = 256_KiB});
  EXPECT_ERROR(invalid_argument, "only 0 of its 33 chunks have been used", feed.wait());
}

TEST_P(Feeds, DestroyingOneStopsItsKernelFirst) {
  const DeviceBytes results(zeros_for(33));
  for (const int node : {0, 1}) cluster->node(node).freeze();
  start(make({.budget = 1_MiB, .chunk_bytes = 256_KiB}), results);
  for (const int node : {0, 1}) cluster->node(node).resume();
  EXPECT_EQ(values_of(results.contents()).back(), kBlocks);
}

TEST_P(Feeds, TheKernelsWaitIsBounded) {
  connect_with({.queue_timeout = 200ms});
  const DeviceBytes results(zeros_for(33));
  for (const int node : {0, 1}) cluster->node(node).freeze();
  Feed feed = make({.budget = 1_MiB, .chunk_bytes = 256_KiB});
  start(feed, results);
  finish_queue();
  EXPECT_ERROR(timed_out, "the kernel waited for chunk", feed.wait());
  for (const int node : {0, 1}) cluster->node(node).resume();
  EXPECT_EQ(values_of(results.contents()).back(), kBlocks);
}

RUN_ON_EVERY_TRANSPORT(FeedsOnEveryTransport);
RUN_ON(Feeds, "tcp");

}  // namespace
}  // namespace farspan::test
