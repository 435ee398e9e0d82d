// Encrypted regions, by every way in.

#include <random>
#include <set>

#include "encryption/fixture.hpp"
#include "paging/fixture.hpp"

namespace farspan::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, Encrypted, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());

TEST_P(Encrypted, OddRangesAgreeWithAPlainArray) {
  start(6);
  Pool pool = connect();
  for (const Redundancy redundancy : {"none", "2x", "2+1", "5+1"}) {
    SCOPED_TRACE(redundancy.name());
    Bytes model(6_MiB + 777);
    Region region = pool.create_scratch(model.size(), {.redundancy = redundancy, .key = secret});
    ASSERT_TRUE(same(read_all(region), model));
    std::mt19937_64 random(1);
    const auto pick = [&] {
      const std::uint64_t size = 1 + random() % (random() % 4 != 0 ? 9000 : 700_KiB);
      const std::uint64_t offset = random() % (model.size() - size);
      return random() % 4 != 0 ? Range{offset, size} : Range{offset / kBlock * kBlock, size};
    };
    const auto write = [&](Range range) {
      const Bytes data = random_bytes(range.size, random());
      std::memcpy(&model[range.offset], data.data(), data.size());
      region.write(range.offset, data).wait();
      EXPECT_TRUE(same(data, slice(model, range.offset, range.size))) << "its source has changed";
    };
    write({model.size() - 5, 5});
    for (int round = 0; round < 40; ++round) {
      write(pick());
      const auto [offset, size] = pick();
      ASSERT_TRUE(same(read_range(region, offset, size), slice(model, offset, size)));
    }
    ASSERT_TRUE(same(read_all(region), model));
    write({0, model.size()});
    region.publish(redundancy.name());
    EXPECT_TRUE(same(read_all(connect().open(redundancy.name(), {.key = secret})), model));
  }
}

TEST_P(Encrypted, GrowthScattersStreamsCachesAndMappingsWork) {
  Pool pool = connect();
  Bytes model = random_bytes(100_KiB + 1, 1);
  Region region = pool.create_scratch(model.size(), {.redundancy = "2+1", .key = secret});
  region.write(0, model).wait();
  model.resize(3_MiB + 9);
  region.grow(model.size());
  const Bytes part = random_bytes(5000, 2);
  const std::vector<WriteItem> items{{100_KiB, part}, {105_KiB, part}, {3_MiB - 4991, part}};
  region.scatter(items).wait();
  for (const WriteItem& item : items) std::memcpy(&model[item.offset], part.data(), part.size());
  {
    Mapping mapping = region.map(4_MiB);
    EXPECT_EQ(std::memcmp(mapping.data(), model.data(), model.size()), 0);
    const std::uint64_t word = 7;
    std::memcpy(&model[2_MiB], &word, sizeof word);
    poke(mapping, 2_MiB, word);
    mapping.close();
  }
  region.publish("r");

  const Region reader = connect().open("r", {.key = secret});
  Bytes streamed;
  for (const Chunk& chunk : reader.stream({.budget = 1_MiB, .chunk_bytes = 300'000}))
    streamed.insert(streamed.end(), chunk.data(), chunk.data() + chunk.size());
  EXPECT_TRUE(same(streamed, model));
  Cache cache = reader.cache({.budget = 8_MiB});
  Bytes cached(part.size());
  const ReadItem item{105_KiB, cached};
  cache.gather({&item, 1});
  EXPECT_TRUE(same(cached, part));

  const Mapping far = pool.map(3 * model.size(), {.budget = 4_MiB}, {.key = secret});
  for (std::size_t at = 0; at < far.size(); at += model.size())
    std::memcpy(far.data() + at, model.data(), model.size());
  EXPECT_EQ(std::memcmp(far.data(), model.data(), model.size()), 0);
  for (const RegionInfo& info : pool.status().regions) EXPECT_TRUE(info.encrypted);
}

TEST_P(Encrypted, LostPiecesAreDecodedAndAreRepairedWithoutTheKey) {
  for (const Redundancy redundancy : {"2x", "3+1"}) {
    SCOPED_TRACE(redundancy.name());
    start_with_holders(redundancy.pieces(), {"--node-timeout", "1s"});
    Bytes model = random_bytes(2_MiB + 5, 1);
    {
      // Its end stays unwritten.
      Pool pool = connect();
      Region region =
          pool.create("r", 3_MiB, {.redundancy = redundancy, .label = "holder", .key = secret});
      region.write(0, model).wait();
      model.resize(region.size());
      busiest(pool, region).kill();
      ASSERT_TRUE(eventually([&] { return pool.list().at(0).health == Health::degraded; }));
      const Bytes part = random_bytes(70'000, 2);
      region.write(123'456, part).wait();
      std::memcpy(&model[123'456], part.data(), part.size());
      EXPECT_TRUE(same(read_all(region), model));
      EXPECT_TRUE(same(read_range(region, 4000, 200'000), slice(model, 4000, 200'000)));
      region.close();
    }
    const std::size_t heir = add_holder();
    Pool pool = connect();
    ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(pool); }));
    // With one more gone, no read can do without the piece that was rebuilt.
    for (std::size_t index = 1; index < heir; ++index) {
      if (cluster->node(index).pid() <= 0) continue;
      cluster->node(index).kill();
      break;
    }
    EXPECT_TRUE(same(read_all(pool.open("r", {.key = secret})), model));
  }
}

TEST_P(Encrypted, ABlockThatWasChangedOrMovedIsAnErrorThoughItsChecksumFits) {
  start(1);
  Pool pool = connect();
  const Bytes data = random_bytes(1_MiB, 1);
  Region region = sealed(pool, "r", data);
  const auto change = [&](std::span<std::byte> memory) {
    const SlabView slab{memory, data.size() / kBlock};
    slab.block(1)[100] ^= std::byte{1};
    slab.trailer(2).seal.tag[15] ^= std::byte{1};
    slab.trailer(3).seal.nonce[0] ^= std::byte{1};
    std::memcpy(slab.block(4), slab.block(0), kBlock);
    slab.trailer(4) = slab.trailer(0);
    // Bytes of the node's own, which claim to be no ciphertext.
    slab.trailer(5).seal = {};
    slab.trailer(6) = {.state = codec::Trailer::kUnwritten};
    for (std::uint32_t index = 0; index < 8; ++index) slab.fix_checksum(region.id(), index);
  };
  tamper(cluster->node(0).pid(), change);
  for (std::size_t index = 1; index <= 6; ++index) {
    SCOPED_TRACE(index);
    Bytes got(kBlock);
    EXPECT_ERROR(corrupt, "but not its key", region.read(index * kBlock, got).wait());
    EXPECT_TRUE(same(got, Bytes(kBlock)));
    EXPECT_ERROR(corrupt, "but not its key", read_range(region, index * kBlock + 9, 1));
    EXPECT_ERROR(corrupt, "but not its key", region.write(index * kBlock, Bytes(1)).wait());
  }
  EXPECT_ERROR(corrupt, "offset 4096 from node " + cluster->address(0), read_all(region));
  EXPECT_TRUE(same(read_range(region, 7 * kBlock, kBlock), slice(data, 7 * kBlock, kBlock)));
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(Encrypted, ABlockOfAnotherRegionWithTheSameKeyIsAnError) {
  start(1);
  Pool pool = connect();
  const Bytes data = random_bytes(1_MiB, 1);
  Bytes earlier;
  sealed(pool, "r", data).close();
  tamper(cluster->node(0).pid(),
         [&](std::span<std::byte> memory) { earlier.assign(memory.begin(), memory.end()); });
  pool.remove("r");
  // Another node, so that its first slab is surely the new region's.
  const std::size_t node = cluster->add_node(64_MiB, "127.0.0.1:0", {"--labels", "next"});
  const Region region = sealed(pool, "r", data, {}, "next");
  tamper(cluster->node(node).pid(), [&](std::span<std::byte> memory) {
    std::copy(earlier.begin(), earlier.end(), memory.begin());
    SlabView{memory, data.size() / kBlock}.fix_checksum(region.id(), 0);
  });
  EXPECT_ERROR(corrupt, "but not its key", read_range(region, 0, kBlock));
}

TEST_P(Encrypted, NoNonceIsUsedAgainByARewriteAnotherHandleOrAForkedChild) {
  start(1);
  const Bytes data(1_MiB, std::byte{1});
  const std::size_t blocks = data.size() / kBlock;
  std::set<std::array<std::byte, 12>> nonces;
  const auto collect = [&] {
    tamper(cluster->node(0).pid(), [&](std::span<std::byte> memory) {
      for (std::size_t i = 0; i < blocks; ++i)
        nonces.insert(SlabView{memory, blocks}.trailer(i).seal.nonce);
    });
  };
  const auto rewrite = [&] {
    // A forked child cannot use its parent's DPDK.
    Pool pool = GetParam() == Transport::dpdk
                    ? farspan::connect(cluster->url(), {.transport = Transport::tcp})
                    : connect();
    Region region = pool.open("r", {.mode = Mode::write, .key = secret});
    region.write(0, data).wait();
    region.close();
  };
  {
    Pool pool = connect();
    Region region = sealed(pool, "r", data);
    collect();
    region.write(0, data).wait();
    collect();
    region.close();
  }
  for (int round = 0; round < 2; ++round) {
    const Child child([&](const Child::Say& say) {
      rewrite();
      say('w');
    });
    ASSERT_EQ(child.hear(), 'w');
    collect();
  }
  rewrite();
  collect();
  EXPECT_EQ(nonces.size(), 5 * blocks);
}

}  // namespace
}  // namespace farspan::test
