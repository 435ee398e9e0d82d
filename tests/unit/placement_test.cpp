#include "control/placement.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "control/moves.hpp"

namespace farspan::control {
namespace {

using protocol::RegionRecord;
using ::testing::HasSubstr;

/// Node `i` has the id `i`, and is on machine `i % machines`.
std::vector<Member> equal_nodes(std::size_t count, std::uint64_t memory, std::size_t machines = 1) {
  std::vector<Member> nodes(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string machine = "m" + std::to_string(i % machines);
    nodes[i] = {{.node = {i, "n:" + std::to_string(i)},
                 .host = machine,
                 .machine = machine,
                 .memory_bytes = memory},
                true};
  }
  return nodes;
}

/// Places regions, and checks each layout and that no node is given more than it has.
struct Pool {
  explicit Pool(std::vector<Member> nodes) : roster(std::move(nodes)) {}

  std::optional<RegionRecord> take(std::uint64_t blocks, RegionRecord record = {}) {
    auto extents = placer.place(record, blocks, 0);
    if (!extents) return std::nullopt;
    record.size = blocks * codec::kBlockBytes;
    record.extents = *extents;
    check_layout(record);
    EXPECT_EQ(record.blocks(), blocks);
    for (const auto& [slab, held] : record.holdings()) {
      used[held.node.id] += slab_cost(held.blocks);
      EXPECT_LE(used[held.node.id], roster.find(held.node.id)->record.memory_bytes);
    }
    return record;
  }

  Roster roster;
  Placer placer{roster, 1};
  std::map<std::uint64_t, std::uint64_t> used;
};

std::set<std::uint64_t> nodes_of(const protocol::Column& column) {
  std::set<std::uint64_t> nodes;
  for (const protocol::SlabRecord& slab : column.slabs) nodes.insert(slab.node.id);
  return nodes;
}

TEST(Placement, UsesNearlyAllTheRoomOfAnyMixOfNodes) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100; ++round) {
    auto nodes = equal_nodes(1 + random() % 30, 0);
    std::uint64_t room = 0;
    for (Member& node : nodes) {
      std::uint64_t& memory = node.record.memory_bytes;
      memory = random() % (1ULL << (13 + random() % 21)) / codec::kBlockBytes * codec::kBlockBytes;
      room += memory / codec::kStoredBlockBytes;
    }
    Pool pool(nodes);
    EXPECT_FALSE(pool.take(room + 1));
    ASSERT_TRUE(pool.take(room)) << "round " << round;
  }
}

TEST(Placement, CutsALargeRegionIntoSlabsOfAtMostOneGiB) {
  Pool pool(equal_nodes(4, 256_GiB));
  EXPECT_EQ(pool.take(512_GiB / codec::kBlockBytes)->holdings().size(), 512);
}

TEST(Placement, TwoChoicesKeepNodesLevel) {
  Pool pool(equal_nodes(50, 1_GiB));
  for (int i = 0; i < 10'000; ++i) pool.take(1);
  const auto [least, most] = std::minmax_element(
      pool.used.begin(), pool.used.end(), [](auto& a, auto& b) { return a.second < b.second; });
  // One random choice would leave them about sixty slabs apart.
  EXPECT_LE((most->second - least->second) / slab_cost(1), 12);
}

TEST(Placement, NoDomainHoldsMoreThanAStripeCanLose) {
  for (const auto& [name, machines] :
       {std::pair("2x", 2), {"3x", 2}, {"2+1", 3}, {"4+2", 3}, {"8+3", 5}}) {
    Pool pool(equal_nodes(30, 1_GiB, machines));
    const RegionRecord wanted{.redundancy = name, .spans_domains = true};
    const Redundancy redundancy = wanted.redundancy;
    for (int i = 0; i < 20; ++i) {
      for (const protocol::Column& column :
           pool.take(2048 * redundancy.data(), wanted)->columns()) {
        std::map<std::uint64_t, unsigned> pieces;
        for (const std::uint64_t node : nodes_of(column)) {
          ASSERT_LE(++pieces[node % machines], redundancy.extra()) << name;
        }
        ASSERT_EQ(nodes_of(column).size(), redundancy.pieces());
      }
    }
  }
}

TEST(Placement, ExplainsTooFewNodesOrDomains) {
  Pool pool(equal_nodes(8, 1_GiB, 2));
  EXPECT_THAT(pool.placer.explain_shape({.redundancy = "8+1"}),
              HasSubstr("needs 9 nodes, and the pool has 8"));
  const RegionRecord wanted{.redundancy = "4+2", .spans_domains = true};
  EXPECT_THAT(pool.placer.explain_shape(wanted),
              HasSubstr("(4 in host m0, 4 in host m1) can take only 4"));
  EXPECT_FALSE(pool.take(64, wanted));
  EXPECT_EQ(pool.placer.explain_shape({.redundancy = "4+2"}), "");
}

TEST(Placement, StripesStayWithinCodingGroups) {
  Pool pool(equal_nodes(80, 4_GiB, 80));
  std::map<std::uint64_t, std::set<std::uint64_t>> partners;
  for (int i = 0; i < 500; ++i) {
    for (const protocol::Column& column :
         pool.take(4096, {.redundancy = "4+2", .spans_domains = true})->columns()) {
      for (const std::uint64_t node : nodes_of(column)) partners[node].merge(nodes_of(column));
    }
  }
  ASSERT_EQ(partners.size(), 80);
  for (const auto& [node, others] : partners) EXPECT_EQ(others.size(), 8);
}

TEST(Placement, ANewNodeTakesLoadGradually) {
  const auto share_of_newcomer = [](std::uint32_t ramp_percent) {
    auto nodes = equal_nodes(8, 1_GiB);
    for (Member& node : nodes) node.record.used_bytes = 512_MiB;
    nodes[0].record.used_bytes = 0;
    nodes[0].record.ramp_percent = ramp_percent;
    int taken = 0;
    const Roster roster(nodes);
    for (int seed = 0; seed < 1000; ++seed) {
      const auto extents = Placer(roster, seed).place({.redundancy = "2x"}, 1, 0);
      for (const auto& slab : extents->front().slabs) taken += slab.node.id == 0 ? 1 : 0;
    }
    return taken / 1000.0;
  };
  EXPECT_NEAR(share_of_newcomer(0), 2.0 / 8, 0.05);
  EXPECT_GT(share_of_newcomer(100), 0.9);
}

TEST(Placement, AReplacementKeepsTheDomainRule) {
  auto nodes = equal_nodes(4, 1_GiB, 2);
  Pool pool(nodes);
  const RegionRecord record = *pool.take(1, {.redundancy = "2x", .spans_domains = true});
  const protocol::Column column = record.columns().front();
  const std::uint64_t lost = column.current(0)->node.id;
  const std::uint64_t same_machine = (lost + 2) % 4;
  nodes[lost].up = false;
  EXPECT_EQ(Placer(Roster(nodes), 1).replace(record, column, 0).value().id, same_machine);
  nodes[same_machine].is_draining = true;
  EXPECT_FALSE(Placer(Roster(nodes), 1).replace(record, column, 0));
}

TEST(Placement, UsesSpillDisksOnlyOnceRamIsShort) {
  auto nodes = equal_nodes(2, 64_MiB);
  nodes[0].record.spill_bytes = 1_GiB;
  nodes[0].record.memory_bytes += 1_GiB;
  nodes[0].record.used_bytes = 64_MiB;
  Pool pool(nodes);
  ASSERT_TRUE(pool.take(60_MiB / codec::kBlockBytes));
  EXPECT_EQ(pool.used[0], 0);
  const auto large = pool.take(900_MiB / codec::kBlockBytes);
  ASSERT_TRUE(large);
  for (const auto& [slab, held] : large->holdings())
    EXPECT_LE(held.blocks * codec::kBlockBytes, 8_MiB);
}

TEST(Drain, GivesScarceRoomToRegionsWithoutRedundancy) {
  auto nodes = equal_nodes(3, 64_MiB);
  nodes[0].is_draining = true;
  nodes[1].record.used_bytes = 64_MiB;
  nodes[2].record.used_bytes = 64_MiB - slab_cost(256);
  const auto slab = [&](std::uint64_t id, std::size_t node, std::uint32_t piece) {
    return protocol::SlabRecord{id, nodes[node].record.node, 0, piece};
  };
  const codec::Striping striping{256, 256, 1};
  const DrainOutlook outlook =
      foresee_drain({{.name = "copied",
                      .redundancy = "2x",
                      .extents = {{striping, 0, {slab(1, 0, 0), slab(2, 1, 1)}}}},
                     {.name = "single", .extents = {{striping, 0, {slab(3, 0, 0)}}}}},
                    Roster(nodes), 0);
  EXPECT_EQ(outlook.movable_bytes, slab_cost(256));
  ASSERT_EQ(outlook.stuck.size(), 1);
  EXPECT_EQ(outlook.stuck[0].region, "copied");
}

}  // namespace
}  // namespace farspan::control
