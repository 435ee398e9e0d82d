// Eviction, prefetch and the order of tiers, with no pool.

#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <set>

#include "paging/extent.hpp"
#include "paging/prefetcher.hpp"
#include "topology/graph.hpp"
#include "topology/readers.hpp"
#include "topology/tiers.hpp"

namespace farspan::paging {
namespace {

/// A cache with no prefetch.
class Model {
 public:
  explicit Model(std::uint32_t frames) : frames_(frames), eviction_(frames, frames * 3 / 4) {}

  std::uint64_t hits_in(Page first, Page end, unsigned uses_each = 1) {
    std::uint64_t hits = 0;
    for (Page page = first; page < end; ++page) {
      hits += use(page) ? 1 : 0;
      for (unsigned i = 1; i < uses_each; ++i) use(page);
    }
    return hits;
  }

 private:
  bool use(Page page) {
    if (const auto known = slots_.find(page); known != slots_.end()) {
      eviction_.touch(known->second);
      return true;
    }
    Eviction::Slot slot = pages_.size();
    if (slot == frames_) {
      eviction_.rank([&](Eviction::Slot victim) {
        slot = victim;
        return false;
      });
      eviction_.forget(slot);
      slots_.erase(pages_[slot]);
    } else {
      pages_.emplace_back();
    }
    eviction_.admit(slots_[page] = slot, pages_[slot] = page);
    return false;
  }

  const std::uint32_t frames_;
  Eviction eviction_;
  std::map<Page, Eviction::Slot> slots_;
  std::vector<Page> pages_;
};

TEST(EvictionPolicy, ALoopLargerThanTheCacheKeepsHitting) {
  for (const Page length : {101, 400, 2000}) {
    Model cache(100);
    cache.hits_in(0, length);
    for (int pass = 0; pass < 3; ++pass) EXPECT_GE(cache.hits_in(0, length), 75U) << length;
  }
}

TEST(EvictionPolicy, AScanLeavesTheHotPagesEvenIfItUsesEachPageOften) {
  Model cache(100);
  for (int pass = 0; pass < 2; ++pass) cache.hits_in(0, 70);
  cache.hits_in(1000, 3000, 5);
  EXPECT_EQ(cache.hits_in(0, 70), 70U);
}

TEST(EvictionPolicy, ANewLoopTakesOverFromOneThatHasEnded) {
  for (const Page length : {60, 400, 2000}) {
    Model cache(100);
    for (int pass = 0; pass < 3; ++pass) cache.hits_in(0, 100);
    for (int pass = 0; pass < 3; ++pass) cache.hits_in(5000, 5000 + length);
    EXPECT_GE(cache.hits_in(5000, 5000 + length), 55U) << length;
  }
}

TEST(MajorityTrend, FollowsTheExampleOfLeapsAuthors) {
  const std::vector<std::int64_t> pages{0x48, 0x45, 0x42, 0x3F, 0x3C, 0x02, 0x04, 0x06,
                                        0x08, 0x0A, 0x0C, 0x10, 0x39, 0x12, 0x14, 0x16};
  Trend trend(4, 8);
  std::vector<std::optional<std::int64_t>> after{{}, {}};
  for (std::size_t i = 1; i < pages.size(); ++i) {
    trend.add(pages[i] - pages[i - 1]);
    after.push_back(trend.majority());
  }
  EXPECT_EQ(after[4], -3);
  EXPECT_EQ(after[8], std::nullopt);
  EXPECT_EQ(after[9], 2);
  EXPECT_EQ(after[16], 2);
}

struct Score {
  std::uint64_t misses = 0;
  std::uint64_t in_vain = 0;
};

/// Against a cache that keeps only what has been fetched ahead, and that for a while.
Score score(const std::vector<Page>& order) {
  Prefetcher prefetcher(
      {.pages = 1U << 24U, .ahead = 512, .window = 128, .batch = 16, .history = 1U << 16U});
  std::map<Page, std::size_t> ahead;
  Score score;
  for (std::size_t now = 0; now < order.size(); ++now) {
    const bool was_ahead = ahead.erase(order[now]) != 0;
    score.misses += was_ahead ? 0 : 1;
    for (const Page page :
         prefetcher.observe({&order[now], 1}, was_ahead ? Found::prefetched : Found::missing)
             .pages()) {
      ahead.emplace(page, now);
    }
    if (now % 256 != 0) continue;
    const std::size_t old =
        std::erase_if(ahead, [&](const auto& each) { return now - each.second > 2048; });
    prefetcher.note_waste(old);
    score.in_vain += old;
  }
  score.in_vain += ahead.size();
  return score;
}

TEST(Prefetch, LearnsStridesInEitherDirectionAndRunsAtAStride) {
  for (const auto& [stride, run] :
       {std::pair{1, 1}, {-1, 1}, {7, 1}, {-300, 1}, {64, 16}, {-40, 4}}) {
    std::vector<Page> order(8000);
    for (int i = 0; i < 8000; ++i) order[i] = 5'000'000 + i / run * stride + i % run;
    const Score outcome = score(order);
    EXPECT_LE(outcome.misses, 12U) << stride;
    EXPECT_LE(outcome.in_vain, 200U) << stride;
  }
}

TEST(Prefetch, FollowsManyStreamsAmongNoise) {
  std::mt19937_64 random(1);
  std::vector<Page> order;
  std::vector<Page> next(12);
  for (Page& page : next) page = random() % 10'000'000;
  std::uint64_t noise = 0;
  for (int i = 0; i < 20'000; ++i) {
    const std::size_t which = random() % (next.size() + 3);
    noise += which >= next.size() ? 1 : 0;
    order.push_back(which >= next.size() ? random() % 10'000'000 : next[which]++);
  }
  EXPECT_LE(score(order).misses, noise + 100);
}

TEST(Prefetch, ReplaysForwardAndBackwardPassesWithSmallChanges) {
  std::mt19937_64 random(2);
  std::vector<Page> layers(3000);
  for (Page& page : layers) page = random() % 10'000'000;
  std::vector<Page> step = layers;
  step.insert(step.end(), layers.rbegin(), layers.rend());
  std::vector<Page> order;
  for (int pass = 0; pass < 5; ++pass) {
    for (const Page page : step) {
      if (random() % 200 != 0) order.push_back(random() % 200 == 0 ? random() % 10'000'000 : page);
    }
  }
  EXPECT_LE(score(order).misses, step.size() + order.size() / 25);
}

TEST(Prefetch, BacksOffOnRandomAccessAlsoInShortRunsAndAfterAScan) {
  std::mt19937_64 random(3);
  for (const unsigned run : {1, 2, 3, 4}) {
    std::vector<Page> order(5000);
    std::iota(order.begin(), order.end(), 0);
    while (order.size() < 45'000) {
      const Page start = random() % 100'000;
      for (unsigned i = 0; i < run; ++i) order.push_back(start + i);
    }
    EXPECT_LE(score(order).in_vain, 40'000U / (run == 1 ? 100 : 8)) << run;
  }
}

TEST(PageSets, AgreeWithAPlainSet) {
  std::mt19937_64 random(4);
  PageSet set;
  std::set<Page> model;
  for (int round = 0; round < 500; ++round) {
    const Page first = random() % 60;
    const Extent extent{first, first + random() % 20};
    const bool adds = random() % 2 == 0;
    adds ? set.add(extent) : set.remove(extent);
    for (Page page = extent.first; page < extent.end; ++page)
      adds ? void(model.insert(page)) : void(model.erase(page));
    for (Page page = 0; page < 80; ++page) ASSERT_EQ(set.contains(page), model.contains(page));
  }
}

TEST(TierOrder, IsNvlinkDomainOtherGpusNearMemoryFarMemoryAndCxl) {
  Machine machine = read_machine({{"matrix",
                                   "\tGPU0\tGPU1\tGPU2\tGPU3\tCPU Affinity\tNUMA Affinity\n"
                                   "GPU0\t X \tPIX\tNV4\tNV12\t0-7\t0\n"
                                   "GPU1\tPIX\t X \tPIX\tPIX\t0-7\t0\n"
                                   "GPU2\tNV4\tPIX\t X \tNV4\t0-7\t0\n"
                                   "GPU3\tNV12\tPIX\tNV4\t X \t0-7\t0\n"}});
  machine.numa_nodes = {{.id = 0, .socket = 0},
                        {.id = 1, .socket = 0},
                        {.id = 2, .socket = 1},
                        {.id = 3, .socket = 1, .memory_bytes = 1, .memory_only = true},
                        {.id = 4, .socket = 0, .memory_bytes = 1, .memory_only = true}};
  const topology::Spot origin{.gpu = 0, .numa_node = 0};
  const std::vector<topology::Spot> spots{{.numa_node = 3}, {.numa_node = 4}, {.numa_node = 2},
                                          {.numa_node = 1}, {.numa_node = 0}, {.gpu = 1},
                                          {.gpu = 2},       {.gpu = 3}};
  std::vector<std::size_t> order;
  for (const auto& ranked : topology::rank_tiers(machine, origin, spots))
    order.push_back(ranked.index);
  EXPECT_THAT(order, testing::ElementsAre(7, 6, 5, 4, 3, 2, 1, 0));
  EXPECT_EQ(topology::nearest_cxl_node(machine, origin), 4U);
}

}  // namespace
}  // namespace farspan::paging
