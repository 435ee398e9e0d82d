#include <set>

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

Bytes contents(const Chunk& chunk) { return {chunk.data(), chunk.data() + chunk.size()}; }

std::uint64_t bytes_read(const Pool& pool) {
  std::uint64_t total = 0;
  for (const Path& path : pool.paths()) total += path.bytes_read;
  return total;
}

TEST_P(EveryTransport, BudgetsHold_AStreamDeliversARegionManyTimesItsFrames) {
  Pool pool = connect();
  const Bytes data = random_bytes(33_MiB + 5, 1);
  Stream stream = filled(pool, "r", data).stream({.budget = 2_MiB});
  std::uint64_t at = 0;
  std::set<const std::byte*> edges;
  for (auto& chunk : stream) {
    ASSERT_EQ(chunk.offset(), at);
    ASSERT_TRUE(same(contents(chunk), slice(data, at, chunk.size())));
    EXPECT_LE(bytes_read(pool), at + 2_MiB);
    edges.insert({chunk.data(), chunk.data() + chunk.size()});
    at += chunk.size();
  }
  EXPECT_EQ(at, data.size());
  EXPECT_LE(*edges.rbegin() - *edges.begin(), 2_MiB);
  EXPECT_EQ(stream.stats().bytes_read, data.size());
  EXPECT_EQ(stream.stats().frame_bytes, 2_MiB);
  EXPECT_FALSE(stream.next());
}

TEST_P(EveryTransport, StreamFetchesAheadWhileTheCallerDoesNothing) {
  Pool pool = connect();
  Stream stream = pool.create("r", 48_MiB).stream({.budget = 40_MiB, .chunk_bytes = 1_MiB});
  ASSERT_TRUE(eventually([&] { return bytes_read(pool) == 40_MiB; }));
  static_cast<void>(stream.next());
  EXPECT_TRUE(eventually([&] { return bytes_read(pool) == 41_MiB; }));
}

TEST_P(EveryTransport, CloseWritesBackKeptChunksOnceAndLeavesThemReadable) {
  Pool pool = connect();
  Region region = pool.create_scratch(3_MiB);
  Stream stream = region.stream({.chunk_bytes = 1_MiB, .mode = Mode::write});
  const Bytes data = random_bytes(1_MiB, 1);
  auto kept = stream.next();
  std::copy(data.begin(), data.end(), kept.value().data());
  stream.close();
  EXPECT_FALSE(stream.next());
  EXPECT_TRUE(same(read_range(region, 0, 1_MiB), data));
  region.publish("r");

  const Bytes later = random_bytes(1_MiB, 2);
  region.write(0, later).wait();
  EXPECT_TRUE(same(contents(kept.value()), data));
  kept.reset();
  region.flush();
  EXPECT_TRUE(same(read_range(region, 0, 1_MiB), later));
}

TEST_P(EveryTransport, StreamCanBeWaitedForInSlices) {
  start(1);
  Pool pool = connect();
  Region region = pool.create("r", 1_MiB);
  Stream stream = region.stream({.budget = 512_KiB, .chunk_bytes = 512_KiB, .mode = Mode::write});
  auto first = stream.next();
  cluster->node(0).freeze();
  first.reset();
  EXPECT_FALSE(stream.wait_for(20ms));
  cluster->node(0).resume();
  EXPECT_TRUE(stream.wait_for(60s));
  EXPECT_EQ(stream.next().value().offset(), 512_KiB);
}

TEST_P(EveryTransport, StreamFollowsAnyOrder) {
  Pool pool = connect();
  const Bytes data = random_bytes(4_MiB, 1);
  const Region region = filled(pool, "r", data);
  const std::vector<Range> order{{3_MiB, 1_MiB}, {5, 0},         {1, 700'001},
                                 {1, 700'001},   {4_MiB - 1, 1}, {0, 1_MiB}};
  std::size_t count = 0;
  for (auto& chunk : region.stream({.budget = 1_MiB, .order = order})) {
    EXPECT_EQ(chunk.index(), count);
    const Range range = order.at(count++);
    EXPECT_TRUE(same(contents(chunk), slice(data, range.offset, range.size)));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(chunk.data()) % 256, 0);
  }
  EXPECT_EQ(count, order.size());
  EXPECT_FALSE(region.stream({.order = std::vector<Range>{}}).next());
  EXPECT_ERROR(invalid_argument, "needs 1048576",
               region.stream({.budget = 1_MiB - 1, .order = order}));
  EXPECT_ERROR(invalid_argument, "needs 256", region.stream({.budget = 0}));
  EXPECT_ERROR(out_of_range, "outside", region.stream({.order = std::vector<Range>{{4_MiB, 1}}}));
}

TEST_P(EveryTransport, KeptChunksPinTheirFramesAndRunningOutIsAnError) {
  Pool pool = connect();
  const Bytes data = random_bytes(8_MiB, 1);
  std::vector<Chunk> kept;
  {
    Stream stream = filled(pool, "r", data).stream({.budget = 2_MiB, .chunk_bytes = 1_MiB});
    kept.push_back(*stream.next());
    kept.push_back(*stream.next());
    EXPECT_ERROR(no_space, "2 kept chunks pin 2 MiB", stream.next());
    kept.pop_back();
    std::size_t rest = 0;
    for (auto& chunk : stream)
      rest += same(contents(chunk), slice(data, chunk.offset(), 1_MiB)) ? 1 : 0;
    EXPECT_EQ(rest, 6);
  }
  EXPECT_TRUE(same(contents(kept[0]), slice(data, 0, 1_MiB)));
}

TEST_P(EveryTransport, StreamWritesBackOnlyIfOpenedForWriting) {
  Pool pool = connect();
  const Bytes data = random_bytes(6_MiB + 1, 1);
  Region region = filled(pool, "r", data);
  for (auto& chunk : region.stream({.budget = 1_MiB})) std::memset(chunk.data(), 0, chunk.size());
  EXPECT_TRUE(same(read_all(region), data));
  Stream stream = region.stream({.budget = 1_MiB, .chunk_bytes = 100'000, .mode = Mode::write});
  for (auto& chunk : stream) std::memset(chunk.data(), 0, chunk.size());
  EXPECT_EQ(stream.stats().bytes_written, data.size());
  EXPECT_TRUE(same(read_all(region), Bytes(data.size())));
}

TEST_P(EveryTransport, AChunkSeesWhatEarlierChunksOfTheSameBytesWrote) {
  Pool pool = connect();
  Region region = pool.create("counters", 64_KiB);
  std::vector<Range> order;
  order.reserve(50);
  for (std::uint64_t i = 0; i < 50; ++i) order.push_back({i % 2 * 1000, 8000});
  for (auto& chunk : region.stream({.order = order, .mode = Mode::write})) {
    for (std::uint32_t& counter : chunk.as<std::uint32_t>()) ++counter;
  }
  std::vector<std::uint32_t> counters(2500);
  region.read(0, counters).wait();
  EXPECT_EQ(counters[0], 25);
  EXPECT_EQ(counters[1000], 50);
  EXPECT_EQ(counters[2499], 0);

  Stream stream = region.stream({.order = order, .mode = Mode::write});
  const auto kept = stream.next();
  EXPECT_ERROR(no_space, "overlaps a chunk that is still kept", stream.next());
}

TEST_P(EveryTransport, LeavingAStreamEarlyWritesBackWhatWasDeliveredAndNoMore) {
  Pool pool = connect();
  Bytes model = random_bytes(8_MiB, 1);
  Region region = filled(pool, "r", model);
  std::optional<Chunk> late;
  for (auto& chunk : region.stream({.chunk_bytes = 1_MiB, .mode = Mode::write})) {
    std::memset(chunk.data(), 0, chunk.size());
    if (chunk.index() == 0) late = chunk;
    if (chunk.index() == 1) break;
  }
  std::memset(late->data(), 1, 1_MiB);
  late.reset();
  region.flush();
  std::memset(model.data(), 1, 1_MiB);
  std::memset(&model[1_MiB], 0, 1_MiB);
  EXPECT_TRUE(same(read_all(region), model));
}

TEST_P(EveryTransport, PublishAndCloseRefuseWhileAChangedChunkIsKept) {
  Pool pool = connect();
  Region region = pool.create_scratch(1);
  auto chunk = region.stream({.mode = Mode::write}).next();
  *chunk->data() = std::byte{7};
  EXPECT_ERROR(invalid_argument, "still kept", region.publish("r"));
  EXPECT_ERROR(invalid_argument, "still kept", region.close());
  chunk.reset();
  region.publish("r");
  EXPECT_TRUE(same(read_all(pool.open("r")), {std::byte{7}}));
}

TEST_P(EveryTransport, StreamReportsALostNodeAndAFailedWriteBack) {
  Pool pool = connect();
  Region region = pool.create("r", 24_MiB);
  Stream reading = region.stream({.budget = 1_MiB});
  Stream writing = region.stream({.budget = 3_MiB, .chunk_bytes = 3_MiB, .mode = Mode::write});
  auto chunk = writing.next();
  cluster->node(1).kill();
  chunk.reset();
  EXPECT_ERROR(unavailable, "cannot write", writing.close());
  EXPECT_ERROR(unavailable, "cannot write", region.flush());
  const auto drain = [&] {
    while (reading.next()) {
    }
  };
  EXPECT_ERROR(unavailable, cluster->address(1), drain());
  EXPECT_ERROR(unavailable, cluster->address(1), reading.next());
}

TEST_P(EveryTransport, StreamReportsTheTimeThatTheCallerWaited) {
  start(1);
  Pool pool = connect();
  Stream stream =
      pool.create("r", 2_MiB).stream({.budget = 1_MiB, .chunk_bytes = 1_MiB, .mode = Mode::write});
  auto chunk = stream.next();
  const Duration before = stream.stats().waited;
  std::this_thread::sleep_for(200ms);
  EXPECT_EQ(stream.stats().waited, before);
  cluster->node(0).freeze();
  chunk.reset();
  std::thread thaw([&] {
    std::this_thread::sleep_for(1s);
    cluster->node(0).resume();
  });
  EXPECT_TRUE(stream.next());
  thaw.join();
  EXPECT_GE(stream.stats().waited - before, 200ms);
}

}  // namespace
}  // namespace farspan::test
