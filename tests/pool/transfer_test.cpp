#include <poll.h>

#include <numeric>
#include <set>

#include "pool/fixture.hpp"

namespace farspan::test {

INSTANTIATE_TEST_SUITE_P(, EveryTransport, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());

namespace {

TEST_P(EveryTransport, ReadsAndWritesAtAnyOffsetAndLength) {
  Pool pool = connect();
  Bytes model = random_bytes(5_MiB + 123, 1);
  Region region = filled(pool, "r", model);
  std::uint64_t seed = 2;
  for (const std::uint64_t edge : {0_KiB, 4_KiB, 1_MiB - 4_KiB, 1_MiB}) {
    for (const std::uint64_t offset : {edge, edge + 1, edge + kBlock - 1}) {
      for (const std::uint64_t size : {1_KiB / 1024, kBlock - 1, kBlock, kBlock + 2, 2 * kBlock,
                                       300_KiB + 5, model.size() - offset}) {
        const Bytes data = random_bytes(size, ++seed);
        region.write(offset, data).wait();
        std::memcpy(&model[offset], data.data(), size);
        ASSERT_TRUE(same(read_range(region, offset, size), data)) << offset << " " << size;
        ASSERT_TRUE(same(read_all(region), model)) << offset << " " << size;
      }
    }
  }
}

TEST_P(EveryTransport, ReadTouchesNothingOutsideItsBuffer) {
  Pool pool = connect();
  const Bytes data = random_bytes(12_MiB, 1);
  const Region region = filled(pool, "r", data);
  for (const std::uint64_t size : {5_KiB, 64_KiB, 9_MiB + 1}) {
    for (const std::uint64_t offset : {0, 100}) {
      Bytes buffer(size + 131, std::byte{0x55});
      Bytes expected = buffer;
      std::memcpy(&expected[67], &data[offset], size);
      region.read(offset, {&buffer[67], size}).wait();
      EXPECT_TRUE(same(buffer, expected));
    }
  }
}

TEST_P(EveryTransport, ScattersAndGathersThousandsOfRowsThatShareBlocks) {
  constexpr std::size_t kRow = 520;
  constexpr std::size_t kRows = 6000;
  Pool pool = connect();
  Bytes model = random_bytes(kRow * kRows * 2, 1);
  Region region = filled(pool, "rows", model);
  const Bytes fresh = random_bytes(kRow * kRows, 2);
  Bytes gathered(fresh.size());
  std::vector<WriteItem> writes;
  std::vector<ReadItem> reads;
  for (std::size_t i = 0; i < kRows; ++i) {
    const std::uint64_t offset = i * 7919 % (2 * kRows) * kRow;
    writes.push_back({offset, {&fresh[i * kRow], kRow}});
    reads.push_back({offset, {&gathered[i * kRow], kRow}});
    std::memcpy(&model[offset], &fresh[i * kRow], kRow);
  }
  region.scatter(writes).wait();
  region.gather(reads).wait();
  EXPECT_TRUE(same(gathered, fresh));
  EXPECT_TRUE(same(read_all(region), model));
}

TEST_P(EveryTransport, GatherMayRepeatARangeButScatterMayNot) {
  Pool pool = connect();
  const Bytes data = random_bytes(10'000, 1);
  Region region = filled(pool, "r", data);
  Bytes a(100);
  Bytes b(100);
  region.gather(std::vector<ReadItem>{{4050, a}, {4050, b}}).wait();
  EXPECT_TRUE(same(a, slice(data, 4050, 100)));
  EXPECT_TRUE(same(b, a));
  EXPECT_ERROR(invalid_argument, "offsets 0 and 99 overlap",
               region.scatter(std::vector<WriteItem>{{99, a}, {0, b}}));
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(EveryTransport, OverlappingWritesTakeEffectInCallOrder) {
  Pool pool = connect();
  Region region = pool.create("r", 3_MiB);
  Bytes model(region.size());
  std::vector<Bytes> sources;
  std::vector<Transfer> transfers;
  for (std::uint64_t i = 0; i < 200; ++i) {
    const std::uint64_t offset = i * 1237 % 20'000;
    const Bytes& data = sources.emplace_back(random_bytes(i % 50 == 0 ? 2_MiB : 1 + i * 97, i));
    transfers.push_back(region.write(offset, data));
    std::memcpy(&model[offset], data.data(), data.size());
  }
  region.flush();
  for (const Transfer& transfer : transfers) EXPECT_TRUE(transfer.ready());
  EXPECT_TRUE(same(read_all(region), model));
}

TEST_P(EveryTransport, DemandThatNeverEndsDoesNotStarvePrefetch) {
  start(1);
  Pool pool = connect({.threads = 1});
  const Region region = pool.create_scratch(4_MiB);
  Bytes buffer(64_KiB);
  const std::vector<ReadItem> endless(500'000, {0, buffer});
  const Transfer demand = region.gather(endless, {.background = true});
  Bytes ahead(2_MiB);
  region.read(0, ahead, {.deadline = 200s, .background = true, .priority = Priority::prefetch})
      .wait();
  EXPECT_FALSE(demand.ready());
}

TEST_P(EveryTransport, RefusesRangesOutOfBounds) {
  Pool pool = connect();
  const Bytes data = random_bytes(5000, 1);
  Region region = filled(pool, "r", data);
  Bytes two(2);
  EXPECT_ERROR(out_of_range,
               "2 bytes at offset 4999 are outside region \"r\", which has 5000 bytes",
               region.read(4999, two));
  EXPECT_ERROR(out_of_range, "outside", region.write(4999, two));
  EXPECT_ERROR(out_of_range, "outside", region.write(UINT64_MAX, two));
  EXPECT_ERROR(out_of_range, "outside", region.read(5001, {}));
  EXPECT_ERROR(out_of_range, "outside",
               region.scatter(std::vector<WriteItem>{{0, two}, {5000, two}}));
  EXPECT_ERROR(invalid_argument, "null", region.read(0, {nullptr, 2}));
  EXPECT_ERROR(invalid_argument, "set the device", region.read(0, two, {.queue = &two}));
  EXPECT_TRUE(region.read(5000, {}).ready());
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(EveryTransport, NotifierReportsEachTransferOnceWithNobodyWaiting) {
  Pool pool = connect();
  const Bytes data = random_bytes(8_MiB, 1);
  const Region region = filled(pool, "r", data);
  Notifier notifier;
  pollfd readable{notifier.fd(), POLLIN, 0};
  EXPECT_EQ(poll(&readable, 1, 0), 0);

  std::vector<Bytes> buffers;
  std::vector<Transfer> transfers;
  for (const std::uint64_t size : {0_KiB, 1_KiB, 4_KiB, 100_KiB, 1_MiB, 8_MiB}) {
    transfers.push_back(region.read(0, buffers.emplace_back(size),
                                    {.notifier = &notifier, .tag = transfers.size()}));
  }
  std::multiset<std::uint64_t> tags;
  while (tags.size() < transfers.size()) {
    ASSERT_EQ(poll(&readable, 1, 60'000), 1);
    for (const std::uint64_t tag : notifier.take()) {
      EXPECT_TRUE(same(buffers.at(tag), slice(data, 0, buffers.at(tag).size())));
      EXPECT_TRUE(transfers.at(tag).ready());
      tags.insert(tag);
    }
  }
  EXPECT_THAT(tags, ::testing::ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(poll(&readable, 1, 0), 0);
}

TEST_P(EveryTransport, NotifierCanBeAddedBeforeOrAfterATransferFinishes) {
  start(1);
  Pool pool = connect();
  Region region = pool.create("r", 1_MiB);
  const Bytes data = random_bytes(1_MiB, 1);
  Notifier notifier;
  pollfd readable{notifier.fd(), POLLIN, 0};
  cluster->node(0).freeze();
  const Transfer write = region.write(0, data, {.background = true});
  write.notify(notifier, 1);
  EXPECT_EQ(poll(&readable, 1, 50), 0);
  cluster->node(0).resume();
  ASSERT_EQ(poll(&readable, 1, 60'000), 1);
  write.notify(notifier, 2);
  Transfer().notify(notifier, 3);
  EXPECT_THAT(notifier.take(), ::testing::ElementsAre(1, 2, 3));
}

TEST_P(EveryTransport, TimesLeaveOutTheWaitBehindAnEarlierWrite) {
  start(1);
  Pool pool = connect();
  Region region = pool.create("r", 1_MiB);
  const Bytes data = random_bytes(1_MiB, 1);
  cluster->node(0).freeze();
  const Transfer first = region.write(0, data);
  const Transfer second = region.write(0, data);
  EXPECT_FALSE(first.times());
  const auto resumed = Clock::now();
  cluster->node(0).resume();
  second.wait();
  EXPECT_LT(first.times().value().started, resumed);
  EXPECT_GT(first.times().value().finished, resumed);
  EXPECT_GT(second.times().value().started, resumed);
  EXPECT_LE(second.times().value().finished, Clock::now());
}

TEST_P(EveryTransport, IdTellsRegionsOfOneNameApart) {
  Pool pool = connect();
  const std::uint64_t first = pool.create("r", 1).id();
  EXPECT_EQ(pool.open("r").id(), first);
  pool.remove("r");
  EXPECT_NE(pool.create("r", 1).id(), first);
}

TEST_P(EveryTransport, WritesProgressWithNobodyWaiting) {
  Pool pool = connect();
  Region region = pool.create("r", 8_MiB);
  const Bytes data = random_bytes(8_MiB, 1);
  read_range(region, 0, 1);  // The thread has just helped, so the lane is standing aside.
  std::vector<Transfer> transfers;
  transfers.push_back(region.write(0, {data.data(), 7_MiB}));
  for (std::uint64_t at = 7_MiB; at < 8_MiB; at += kBlock) {
    transfers.push_back(region.write(at, {&data[at], kBlock}));
  }
  const Region other = connect().open("r");
  EXPECT_TRUE(eventually([&] { return same(read_all(other), data); }));
}

TEST_P(EveryTransport, TransferKeepsItsRegionAndPoolAlive) {
  const Bytes data = random_bytes(6_MiB, 1);
  Bytes copy(data.size());
  Transfer transfer;
  {
    Pool pool = connect();
    transfer = filled(pool, "r", data).read(0, copy);
  }
  transfer.wait();
  EXPECT_TRUE(same(copy, data));
}

TEST_P(EveryTransport, LargeRegionUsesEveryNodeEqually) {
  Pool pool = connect();
  const Region region = filled(pool, "r", random_bytes(12_MiB, 1));
  read_all(region);
  ASSERT_EQ(pool.paths().size(), 3);
  for (const Path& path : pool.paths()) {
    EXPECT_EQ(path.bytes_written, 4_MiB);
    EXPECT_EQ(path.bytes_read, 4_MiB);
  }
}

}  // namespace
}  // namespace farspan::test
