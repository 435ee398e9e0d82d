// Promise 2: a completed write survives as many node losses as its redundancy allows.

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// Nothing is repaired within a test.
const std::vector<std::string> kNoRepair{"--node-timeout", "1h", "--scrub-rate", "0"};

TEST_P(EveryTransport, ACompletedWriteSurvives_AsManyLossesAsItsRedundancyAllows) {
  for (const Redundancy redundancy : {"2x", "3x", "2+1", "4+2"}) {
    SCOPED_TRACE(redundancy.name());
    start_with_holders(redundancy.pieces(), kNoRepair);
    Pool pool = connect();
    const Bytes data = random_bytes(9_MiB + 77, 1);
    const Region region = held(pool, "r", data, redundancy);
    for (unsigned lost = 0; lost < redundancy.extra(); ++lost) {
      busiest(pool, region).kill();
      EXPECT_TRUE(same(read_all(region), data));
      EXPECT_TRUE(same(read_range(region, 3_MiB + 5, 70_KiB), slice(data, 3_MiB + 5, 70_KiB)));
      EXPECT_TRUE(same(read_all(connect().open("r")), data));
    }
  }
}

TEST_P(EveryTransport, AHealthyReadTouchesOnlyData) {
  start(6);
  Pool pool = connect({.hedge = 1h});
  for (const Redundancy redundancy : {"2x", "4+2"}) {
    const auto total = [&] {
      std::uint64_t bytes = 0;
      for (const Path& path : pool.paths()) bytes += path.bytes_read;
      return bytes;
    };
    const Region region = pool.create_scratch(8_MiB, {redundancy});
    const std::uint64_t before = total();
    EXPECT_TRUE(same(read_all(region), Bytes(8_MiB)));
    read_range(region, 68_KiB, kBlock);
    EXPECT_EQ(total() - before, 8_MiB + kBlock);
  }
}

TEST_P(EveryTransport, AFrozenNodeIsReadAround) {
  for (const Redundancy redundancy : {"2x", "2+1"}) {
    start_with_holders(redundancy.pieces(), kNoRepair);
    Pool pool = connect({.timeout = 1h});
    const Bytes data = random_bytes(6_MiB, 1);
    const Region region = held(pool, "r", data, redundancy);
    Process& slow = busiest(pool, region);
    slow.freeze();
    Bytes seen(data.size());
    region.read(0, seen).wait();
    EXPECT_TRUE(same(seen, data));
    EXPECT_TRUE(same(read_all(connect({.timeout = 1h}).open("r")), data));

    // Its late replies must not land in a buffer that has been given back.
    std::fill(seen.begin(), seen.end(), std::byte{0});
    slow.resume();
    for (int i = 0; i < 10; ++i) EXPECT_TRUE(same(read_all(region), data));
    EXPECT_TRUE(same(seen, Bytes(data.size())));
  }
}

TEST_P(EveryTransport, LossesBeyondTheRedundancyAreNamedAndTheRestStaysReadable) {
  start_with_holders(3, kNoRepair);
  Pool pool = connect();
  const Bytes data = random_bytes(1_MiB, 1);
  const Region region = held(pool, "r", data, "2+1");
  const Process& survivor = busiest(pool, region);
  std::vector<std::string> dead;
  for (std::size_t node = 1; node <= 3; ++node) {
    if (&cluster->node(node) == &survivor) continue;
    cluster->node(node).kill();
    dead.push_back(cluster->address(node));
  }
  const Region reader = connect().open("r");
  int readable = 0;
  for (std::uint64_t at = 0; at < data.size(); at += 64_KiB) {
    try {
      EXPECT_TRUE(same(read_range(reader, at, 64_KiB), slice(data, at, 64_KiB)));
      ++readable;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(),
                  AllOf(HasSubstr("region \"r\""), HasSubstr(dead[0]), HasSubstr(dead[1]),
                        HasSubstr("bytes " + std::to_string(at) + " to")));
    }
  }
  EXPECT_EQ(readable, 8);
}

TEST_P(EveryTransport, WritesContinueDegradedAndAStaleCopyIsNeverRead) {
  for (const Redundancy redundancy : {"2x", "2+1"}) {
    start_with_holders(redundancy.pieces(), {"--repair-rate", "1MiB"});
    // An impatient writer on a busy machine would drop a piece before any node is frozen.
    Pool readers = connect({.failover = 1h});
    held(readers, "r", random_bytes(8_MiB, 1), redundancy).close();
    Pool pool = connect({.failover = slowdown() * slowdown() * 100ms});
    Region region = pool.open("r", kForWriting);
    Region reader = readers.open("r");
    Process& absent = busiest(readers, reader);
    absent.freeze();
    const Bytes data = random_bytes(8_MiB, 2);
    region.write(0, data).wait();
    EXPECT_EQ(pool.list().at(0).health, Health::degraded);
    EXPECT_THAT(pool.list().at(0).problem, HasSubstr("dropped"));

    // It still has the old bytes, and a reader may still map them.
    reader.refresh();
    EXPECT_TRUE(same(read_all(reader), data));
    absent.resume();
    EXPECT_TRUE(same(read_all(reader), data));
    EXPECT_TRUE(same(read_all(connect().open("r")), data));
  }
}

TEST_P(EveryTransport, ARedundantScratchRegionGrowsAndIsPublished) {
  start(4);
  Pool pool = connect();
  const Bytes data = random_bytes(7_MiB + 3, 1);
  Region region = pool.create_scratch(0, {"2+1"});
  for (std::uint64_t at = 0; at < data.size(); at += 700'001) {
    const std::uint64_t size = std::min<std::uint64_t>(700'001, data.size() - at);
    region.grow(at + size);
    region.write(at, {&data[at], size}).wait();
  }
  region.publish("r");
  EXPECT_LT(used_bytes(pool), 11_MiB);
  cluster->node(1).kill();
  EXPECT_TRUE(same(read_all(connect().open("r")), data));
  EXPECT_EQ(pool.open("r").redundancy(), erasure(2, 1));
}

TEST(Redundancy, ThatCannotBePlacedIsRefusedWithTheNumbers) {
  Cluster cluster(2, 16_MiB);
  cluster.add_node(2_MiB);
  Pool pool = connect(cluster.url());
  EXPECT_ERROR(no_space, "4+2 needs 6 nodes, and the pool has 3", pool.create("r", 1, {"4+2"}));
  EXPECT_ERROR(no_space,
               "as 3 equal pieces on different nodes, and the pool has 34 MiB of 34 MiB free",
               pool.create("r", 8_MiB, {"2+1"}));
  EXPECT_ERROR(no_space, "more than 1 EiB", pool.create("r", UINT64_MAX, {"2+1"}));
  EXPECT_ERROR(no_space, "2x needs 2 nodes", connect("embedded").create("r", 1, {"2x"}));
  EXPECT_TRUE(pool.status().regions.empty());
  EXPECT_EQ(used_bytes(pool), 0);
}

TEST(Redundancy, SurvivesTheLossOfAZoneOrIsRefusedUnlessOverridden) {
  Cluster cluster(3, 64_MiB, {"--zone", "a"});
  Pool pool = connect(cluster.url());
  EXPECT_ERROR(no_space, "3 in zone a", pool.create("r", 1, {"2x"}));
  pool.create("reckless", 1, {.redundancy = "2x", .ignore_domains = true});
  for (int i = 0; i < 3; ++i) cluster.add_node(64_MiB, "127.0.0.1:0", {"--zone", "b"});
  EXPECT_ERROR(no_space, "loss of one domain", pool.create("r", 1, {"4+2"}));

  const Bytes data = random_bytes(20_MiB, 1);
  for (const char* name : {"2x", "2+2"})
    pool.create(name, data.size(), {name}).write(0, data).wait();
  for (std::size_t node = 3; node < 6; ++node) cluster.node(node).kill();
  for (const char* name : {"2x", "2+2"}) EXPECT_TRUE(same(read_all(pool.open(name)), data));
}

TEST(Redundancy, KeepsToDomainsWhileOneOfThemRestarts) {
  Cluster cluster(2);
  cluster.node(cluster.add_node(8_MiB, "127.0.0.1:0", {"--zone", "b"})).wait(SIGTERM);
  EXPECT_ERROR(no_space, "loss of one domain", connect(cluster.url()).create("r", 1, {"2x"}));
}

TEST(Redundancy, ALabelConfinesARegion) {
  Cluster cluster(2);
  for (int i = 0; i < 2; ++i) cluster.add_node(8_MiB, "127.0.0.1:0", {"--labels", "ssd,near"});
  Pool pool = connect(cluster.url());
  pool.create("r", 8_MiB, {.label = "near"});
  EXPECT_THAT(pool.list().at(0).nodes,
              ::testing::UnorderedElementsAre(cluster.address(2), cluster.address(3)));
  EXPECT_ERROR(no_space, "the nodes with its label have",
               pool.create("s", 9_MiB, {.label = "near"}));
  EXPECT_ERROR(no_space, "has the label or zone \"far\"", pool.create("s", 1, {.label = "far"}));
  pool.create("one", 8_MiB, {.label = cluster.address(1)});
  EXPECT_THAT(pool.list().front().nodes, ::testing::ElementsAre(cluster.address(1)));
  pool.remove("one");
  EXPECT_ERROR(no_space, "has 2 with the label", pool.create("s", 1, {"3x", "near"}));
  EXPECT_ERROR(invalid_argument, "label", pool.create("s", 1, {.label = "a b"}));
}

}  // namespace
}  // namespace farspan::test
