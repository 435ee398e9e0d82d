#include "client/trace/meter.hpp"
#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

class Counting : public EveryTransport {};

TEST_P(Counting, ReadsAndWritesOfManyThreadsAreCountedExactly) {
  Pool pool = connect();
  EXPECT_EQ(pool.stats().writes.count, 0);
  const Region region = filled(pool, "r", random_bytes(4_MiB, 1));
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 5; ++i) read_range(region, 0, 512_KiB);
      });
    }
  }
  read_range(region, 0, kBlock);
  const ClientStats stats = pool.stats();
  const std::uint64_t small_reads = GetParam() == Transport::shm ? 0 : 1;
  EXPECT_EQ(stats.writes.count, 1);
  EXPECT_EQ(stats.writes.bytes, 4_MiB);
  EXPECT_EQ(stats.bytes_written, 4_MiB);
  EXPECT_EQ(stats.reads.count, 20 + small_reads);
  EXPECT_EQ(stats.reads.bytes, 10_MiB + small_reads * kBlock);
  EXPECT_EQ(stats.bytes_read, 10_MiB + kBlock);
  EXPECT_EQ(stats.reads.failed + stats.writes.failed, 0);
  EXPECT_GT(stats.reads.p50, 0s);
  EXPECT_LE(stats.reads.p99, stats.reads.longest);
  EXPECT_LT(stats.reads.longest, stats.elapsed);
  EXPECT_EQ(stats.trace_file, "");
}

TEST_P(Counting, FailuresAndCancellationsAreToldApartAndWaitsAddUp) {
  start(1);
  Pool pool = connect();
  const Bytes data = random_bytes(kBlock, 1);
  Region region = pool.create("r", kBlock);
  Store store = pool.store("kv");
  cluster->node(0).freeze();
  const Transfer cancelled = region.write(0, data);
  EXPECT_FALSE(cancelled.wait_for(200ms));
  const Duration waited = pool.stats().waited;
  EXPECT_GT(waited, 50ms);
  cancelled.cancel();
  EXPECT_ERROR(timed_out, "deadline", region.write(0, data, {.deadline = 50ms}).wait());
  const Duration before_the_put = pool.stats().waited;
  EXPECT_ERROR(timed_out, "deadline", store.put("key", data, {.deadline = 500ms}));
  const ClientStats stats = pool.stats();
  cluster->node(0).resume();
  EXPECT_GT(stats.waited, before_the_put + 50ms);
  EXPECT_LT(stats.waited, stats.elapsed);
  EXPECT_EQ(stats.writes.count, 2);
  EXPECT_EQ(stats.writes.cancelled, 1);
  EXPECT_EQ(stats.writes.failed, 1);
  EXPECT_EQ(stats.writes.bytes, 0);
  EXPECT_EQ(stats.writes.longest, 0s);
  EXPECT_EQ(stats.puts.failed, 1);
}

TEST_P(Counting, BatchesCountOnceAndTheirKeysByOutcome) {
  Pool pool = connect();
  Store store = pool.store("kv");
  const Bytes large = random_bytes(3_MiB, 1);
  const std::vector<PutItem> items{{"a", {large}}, {"b", {large}}};
  store.put(items).wait();
  EXPECT_FALSE(store.put("a", large));
  Bytes first(3_MiB);
  Bytes second(3_MiB);
  const std::vector<GetItem> wanted{{"a", {first}}, {"absent", {second}}};
  store.get(wanted).wait();
  EXPECT_EQ(store.size_of("b"), 3_MiB);
  const ClientStats stats = pool.stats();
  EXPECT_EQ(stats.puts.count, 2);
  EXPECT_EQ(stats.puts.bytes, 6_MiB);
  EXPECT_EQ(stats.gets.count, 1);
  EXPECT_EQ(stats.gets.bytes, 3_MiB);
  EXPECT_EQ(stats.hits, 1);
  EXPECT_EQ(stats.misses, 1);
  EXPECT_EQ(stats.queries.count, 1);
  EXPECT_EQ(stats.reads.count + stats.gets.failed + stats.puts.failed, 0);
}

INSTANTIATE_TEST_SUITE_P(, Counting, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());

TEST(Meter, PercentilesAreRightToSevenPercentAtEveryScale) {
  using client::trace::Meter;
  for (const Duration unit : {Duration(1ns), Duration(37ns), Duration(1ms), Duration(13s)}) {
    Meter meter("");
    for (int i = 1000; i > 0; --i)
      meter.count(Meter::Kind::get, Meter::Outcome::succeeded, 1, i * unit);
    const OperationStats stats = meter.read().gets;
    const auto in_units = [&](Duration time) { return 1.0 * time / unit; };
    EXPECT_NEAR(in_units(stats.p50), 500, 35);
    EXPECT_NEAR(in_units(stats.p90), 900, 63);
    EXPECT_NEAR(in_units(stats.p99), 990, 69);
    EXPECT_NEAR(in_units(stats.mean), 500.5, 0.6);
    EXPECT_EQ(stats.longest, 1000 * unit);
  }
}

}  // namespace
}  // namespace farspan::test
