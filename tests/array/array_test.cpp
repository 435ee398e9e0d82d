// Device arrays, on the double and on a GPU.

#include <gmock/gmock.h>

#include <numeric>

#include "array/fixture.hpp"

namespace farspan::test {
namespace {

using bodies::Walk;
using ::testing::Each;

class Arrays : public KernelTest {
 protected:
  static constexpr Number kCount = kRegionBytes / sizeof(Number);
  static constexpr Number kPerLine = 4_KiB / sizeof(Number);

  [[nodiscard]] DeviceArray make(ArrayOptions options = {.budget = 256_KiB}) const {
    options.device = "cuda:0";
    options.queue = queue();
    options.mode = Mode::write;
    return region->array(options);
  }

  /// Waits for the kernel, but does not ask the array how it went.
  Numbers walk(const DeviceArray& array, Walk::Kind kind, const Numbers& indices,
               Numbers results = {}) const {
    results.resize(indices.size(), 77);
    const DeviceBytes in(bytes_of(indices));
    const DeviceBytes out(bytes_of(results));
    launch(walk_kernel, Walk{array.view<Number>(), kind, reinterpret_cast<Number*>(in.data()),
                             reinterpret_cast<Number*>(out.data()), indices.size()});
    finish_queue();
    return values_of(out.contents());
  }

  static Numbers scattered(std::size_t count, Number below = kCount) {
    Numbers indices = values_of(random_bytes(count * sizeof(Number), count));
    for (Number& index : indices) index %= below;
    return indices;
  }

  static Numbers pick(const Numbers& all, Numbers indices) {
    for (Number& index : indices) index = all.at(index);
    return indices;
  }

  Numbers expected = values_of(original());
};

using ArraysOnEveryTransport = Arrays;
using ArraysOnDouble = Arrays;

TEST_P(ArraysOnEveryTransport, ReadAndCountWithAThirtiethResident) {
  DeviceArray array = make();
  Numbers indices = scattered(1500);
  indices.push_back(kCount - 1);  // In a line that the region's end cuts short.
  EXPECT_EQ(walk(array, Walk::read, indices), pick(expected, indices));

  // Many threads meet in a few elements, too.
  for (Number at = 0; at < 500; ++at) indices.push_back(at % 3 * kPerLine);
  EXPECT_THAT(walk(array, Walk::count, indices), Each(1));
  array.wait();
  region->flush();
  for (const Number index : indices) ++expected[index];
  EXPECT_TRUE(same_bytes(stored(0, kCount * sizeof(Number)), expected));
  EXPECT_TRUE(same_bytes(stored(kRegionBytes - 2, 2), original(kRegionBytes - 2, 2)));
  EXPECT_LE(array.stats().frame_bytes, 256_KiB);
  EXPECT_GE(array.stats().frames, 56);
}

TEST_P(Arrays, SearchEqualsOneInPlainMemoryWithATenthResident) {
  const std::uint32_t vertices = is_on_double() ? 6000 : 200'000;
  const std::vector<std::uint32_t> graph = graph_search::make_graph(vertices, 16);
  Region far = pool->create_scratch(graph.size() * sizeof graph[0]);
  far.write(0, graph).wait();
  DeviceArray array = far.array({.device = "cuda:0", .budget = far.size() / 10, .queue = queue()});

  std::vector<std::uint32_t> start(2 * vertices + 1, graph_search::kUnreached);
  start[0] = start[vertices] = 0;
  start.back() = 1;
  const DeviceBytes memory(bytes_of(start));
  auto* const levels = reinterpret_cast<std::uint32_t*>(memory.data());
  std::uint32_t* const reached = levels + std::size_t{2} * vertices;
  graph_search::Step step{
      array.view<const std::uint32_t>(), levels, levels + vertices, reached, 0, 1, 1};
  for (; step.first != step.end; ++step.level) {
    launch(search_kernel, step);
    array.wait();
    step.first = std::exchange(step.end, values_of<std::uint32_t>(download(reached, 4))[0]);
  }

  EXPECT_EQ(values_of<std::uint32_t>(download(levels, vertices * sizeof *levels)),
            graph_search::search_in_memory(graph));
  EXPECT_GT(step.end, vertices * 9 / 10);
  EXPECT_LE(array.stats().frame_bytes, far.size() / 10);
  EXPECT_GT(array.stats().lines_fetched, far.size() / 4_KiB);
}

TEST_P(Arrays, ThreadsThatMissOneLineFetchItOnceAndHitsNeedNoHost) {
  DeviceArray array = make();
  Numbers indices(20 * kPerLine);
  std::iota(indices.begin(), indices.end(), 5 * kPerLine);
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_EQ(walk(array, Walk::read, indices), pick(expected, indices));
    EXPECT_EQ(array.stats().lines_fetched, 20);
  }
  region->flush();
  EXPECT_EQ(array.stats().lines_written, 0);
}

TEST_P(Arrays, MoreLinesWantedAtOnceThanItHoldsMakeProgress) {
  for (const std::uint64_t budget : {5_KiB, 13_KiB}) {
    DeviceArray array = make({.budget = budget});
    EXPECT_EQ(array.stats().frames, budget / 4_KiB);
    const Numbers indices = scattered(400, 100 * kPerLine);
    EXPECT_THAT(walk(array, Walk::count, indices), Each(1));
    array.close();
    for (const Number index : indices) ++expected[index];
    EXPECT_TRUE(same_bytes(stored(0, 1_MiB), {expected.data(), 1_MiB}));
  }
}

TEST_P(Arrays, LinesMayBeSmallerOrLargerThanABlock) {
  for (const std::uint64_t line : {std::uint64_t{256}, 64_KiB}) {
    DeviceArray array = make({.budget = 40 * line, .line_bytes = line, .depth = 5});
    Numbers indices = scattered(300, std::min<Number>(kCount, 200 * line / sizeof(Number)));
    indices.push_back(kCount - 1);
    EXPECT_THAT(walk(array, Walk::count, indices), Each(1));
    array.close();
    EXPECT_LE(array.stats().most_in_flight, 4);
    for (const Number index : indices) ++expected[index];
    EXPECT_TRUE(same_bytes(stored(0, kCount * sizeof(Number)), expected));
  }
}

TEST_P(Arrays, AnIndexOutOfRangeFailsInTheKernelAndOnTheHost) {
  DeviceArray array = make();
  EXPECT_EQ(walk(array, Walk::probe, {3}), Numbers{1});
  EXPECT_EQ(walk(array, Walk::probe, {kCount}), Numbers{0});
  // Until the host knows, only hits work.
  EXPECT_EQ(walk(array, Walk::probe, {3, 9 * kPerLine}), (Numbers{1, 0}));
  EXPECT_ERROR(out_of_range, "index " + std::to_string(kCount) + " is outside", array.wait());
  array.wait();

  EXPECT_EQ(walk(array, Walk::read, {~Number{0}}), Numbers{0});
  EXPECT_ERROR(out_of_range, "index -1 is outside", array.wait());
  EXPECT_EQ(walk(array, Walk::probe, {9 * kPerLine}), Numbers{1});
}

TEST_P(Arrays, WhatAFailedReadGaveIsNeverStoredAndFlushSaysSo) {
  DeviceArray array = make();
  walk(array, Walk::copy, {1}, {2});
  walk(array, Walk::copy, {kCount}, {3});
  EXPECT_ERROR(out_of_range, "cannot flush the array", region->flush());
  EXPECT_ERROR(out_of_range, "is outside", array.close());
  expected[2] = expected[1];
  EXPECT_TRUE(same_bytes(stored(0, 4_KiB), {expected.data(), 4_KiB}));
}

TEST_P(Arrays, AFailedFetchReachesTheKernelAndTheHost) {
  DeviceArray array = make();
  cluster->node(1).kill();
  Numbers indices;
  for (Number at = 0; at < kCount; at += 16 * kPerLine) indices.push_back(at);
  const Numbers results = walk(array, Walk::read, indices);
  for (std::size_t at = 0; at < indices.size(); ++at) {
    EXPECT_THAT(results[at], ::testing::AnyOf(0, expected[indices[at]]));
  }
  EXPECT_THAT(results, ::testing::Contains(0));
  EXPECT_ERROR(unavailable, cluster->address(1), array.wait());
}

TEST_P(Arrays, PatienceEndsAWaitForAFrozenNodeAndNothingIsLost) {
  DeviceArray array = make({.budget = 5_KiB, .patience = 300ms});
  EXPECT_EQ(walk(array, Walk::count, {0}), Numbers{1});
  for (const int node : {0, 1}) cluster->node(node).freeze();
  // Its one frame cannot be saved.
  EXPECT_EQ(walk(array, Walk::probe, {kPerLine}), Numbers{0});
  EXPECT_ERROR(timed_out, "the line at offset 0 was not served within the patience of 300",
               array.wait());
  for (const int node : {0, 1}) cluster->node(node).resume();

  // The next write of the line follows the one that was given up on.
  EXPECT_EQ(walk(array, Walk::count, {0}), Numbers{1});
  ASSERT_TRUE(eventually([&] { return array.stats().lines_written == 1; }));
  EXPECT_TRUE(
      eventually([&] { return !throws(ErrorCode::timed_out, "", [&] { region->flush(); }); }));
  EXPECT_EQ(values_of(stored(0, sizeof(Number))), Numbers{expected[0] + 2});
}

TEST_P(Arrays, RefreshDropsCleanLinesAndKeepsChangedOnes) {
  DeviceArray array = make();
  walk(array, Walk::read, {0});
  walk(array, Walk::count, {kPerLine});
  region->write(0, Numbers{42}).wait();
  region->refresh();
  EXPECT_EQ(walk(array, Walk::read, {0, kPerLine}), (Numbers{42, expected[kPerLine] + 1}));
  EXPECT_EQ(array.stats().lines_written, 0);
}

TEST_P(Arrays, FlushAndCloseFollowKernelsThatAreStillQueued) {
  DeviceArray array = make();
  const DeviceBytes in(bytes_of(Numbers{5}));
  const DeviceBytes out(bytes_of(Numbers{0}));
  const Walk body{array.view<Number>(), Walk::count, reinterpret_cast<Number*>(in.data()),
                  reinterpret_cast<Number*>(out.data()), 1};
  for (const Number round : {1, 2}) {
    queue_pause(queue(), 50ms);
    launch(walk_kernel, body);
    round == 1 ? region->flush() : array.close();
    EXPECT_EQ(values_of(stored(5 * sizeof(Number), sizeof(Number))), Numbers{expected[5] + round});
  }
  EXPECT_ERROR(invalid_argument, "is closed", array.view<Number>());
  EXPECT_EQ(array.stats().frame_bytes, 0);
}

TEST_P(Arrays, AWaitThatTimesOutLosesNoFault) {
  DeviceArray array = make();
  walk(array, Walk::read, {kCount});
  Gate gate(queue());
  EXPECT_ERROR(timed_out, "has not finished", array.wait(30ms));
  gate.open();
  finish_queue();
  EXPECT_ERROR(out_of_range, "is outside", array.wait());
}

TEST_P(ArraysOnDouble, MissesAreServedWithNoCallToTheDriver) {
  DeviceArray array = make();
  const Numbers indices = scattered(200);
  const DeviceBytes in(bytes_of(indices));
  const DeviceBytes out(bytes_of(indices));
  const std::uint64_t calls = cuda_double().calls("cuCtxPushCurrent_v2");
  launch(walk_kernel, Walk{array.view<Number>(), Walk::count, reinterpret_cast<Number*>(in.data()),
                           reinterpret_cast<Number*>(out.data()), indices.size()});
  finish_queue();
  EXPECT_GT(array.stats().lines_written, 100);
  // The test's own three.
  EXPECT_LE(cuda_double().calls("cuCtxPushCurrent_v2") - calls, 3);
}

TEST_P(ArraysOnDouble, ABrokenContextLosesChangesLoudly) {
  DeviceArray array = make();
  walk(array, Walk::count, {0});
  cuda_double().break_context(0);
  EXPECT_ERROR(device, "closing the array", array.close());
  EXPECT_ERROR(device, "closing the array", region->flush());
  EXPECT_ERROR(invalid_argument, "write them again", region->publish("half"));
}

RUN_ON_EVERY_TRANSPORT(ArraysOnEveryTransport);
RUN_ON(Arrays, "tcp");
RUN_ON(ArraysOnDouble, "embedded");

}  // namespace
}  // namespace farspan::test
