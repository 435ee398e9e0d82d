// Device arrays and feeds on the host, where a test can tell threads exactly what to do.

#include <barrier>
#include <future>
#include <latch>
#include <numeric>
#include <thread>

#include "base/units.hpp"
#include "farspan/farspan.hpp"
#include "farspan/kernel.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

constexpr std::uint64_t kPerLine = 4_KiB / sizeof(int);

template <class Body>
void on_threads(unsigned count, Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned thread = 0; thread < count; ++thread) threads.emplace_back(body, thread);
}

class HostArrays : public ::testing::Test {
 protected:
  HostArrays() {
    std::iota(numbers.begin(), numbers.end(), 0);
    region.write(0, numbers).wait();
  }

  [[nodiscard]] std::vector<int> stored() const {
    std::vector<int> now(numbers.size());
    region.read(0, now).wait();
    return now;
  }

  std::vector<int> numbers = std::vector<int>(256 * kPerLine);
  Pool pool = connect("embedded");
  Region region = pool.create_scratch(numbers.size() * sizeof(int));
};

TEST_F(HostArrays, ElementsReadAndAssignLikePlainOnes) {
  DeviceArray array = region.array({.budget = 40_KiB, .mode = Mode::write});
  const ArrayView<int> view = array.view<int>();
  ASSERT_EQ(view.size(), numbers.size());
  view[1] = view[9000] + 1;
  view[70000] = view[1];
  EXPECT_EQ(array.view<const int>()[70000], 9001);
  EXPECT_FALSE(view.failed());
  EXPECT_FALSE(view.store(view.size(), 1));
  EXPECT_TRUE(view.failed());
  EXPECT_ERROR(out_of_range, "is outside", array.wait());
  region.publish("numbers");
  numbers[1] = numbers[70000] = 9001;
  EXPECT_EQ(stored(), numbers);
}

TEST_F(HostArrays, RefusesBadOptionsByName) {
  EXPECT_ERROR(invalid_argument, "line_bytes is 1000", region.array({.line_bytes = 1000}));
  EXPECT_ERROR(invalid_argument, "line_bytes is 128", region.array({.line_bytes = 128}));
  EXPECT_ERROR(invalid_argument, "holds no line; one needs 4504", region.array({.budget = 4_KiB}));
  EXPECT_ERROR(invalid_argument, "depth is 70000", region.array({.depth = 70000}));
  EXPECT_ERROR(invalid_argument, "patience", region.array({.patience = 0s}));
  EXPECT_ERROR(invalid_argument, "set the device too", region.array({.queue = &numbers}));
  EXPECT_ERROR(invalid_argument, "set the device too", region.feed({.queue = &numbers}));
  EXPECT_ERROR(invalid_argument, "view of const elements", region.array().view<int>());
  region.publish("numbers");
  EXPECT_ERROR(invalid_argument, "reading only", pool.open("numbers").array({.mode = Mode::write}));
}

TEST_F(HostArrays, ARegionThatFitsIsFetchedOnceAndNoStrideThrashes) {
  const DeviceArray whole = region.array();
  const DeviceArray part = region.array({.budget = 65 * (4_KiB + 24)});
  ASSERT_EQ(part.stats().frames, 64);
  for (int pass = 0; pass < 3; ++pass) {
    for (std::uint64_t line = 0; line < 256; ++line) {
      ASSERT_EQ(whole.view<const int>()[line * kPerLine], line * kPerLine);
      // As many apart as there are sets.
      if (line % 8 == 0) {
        ASSERT_EQ(part.view<const int>()[line * kPerLine], line * kPerLine);
      }
    }
  }
  EXPECT_EQ(whole.stats().lines_fetched, 256);
  EXPECT_EQ(part.stats().lines_fetched, 32);
}

TEST_F(HostArrays, AHotLineOutlastsAScan) {
  const DeviceArray array = region.array({.budget = 9 * 4_KiB});
  for (std::uint64_t line = 1; line < 256; ++line) {
    ASSERT_EQ(array.view<const int>()[0] + array.view<const int>()[1], 1);
    ASSERT_EQ(array.view<const int>()[line * kPerLine], line * kPerLine);
  }
  EXPECT_EQ(array.stats().lines_fetched, 256);
}

TEST_F(HostArrays, HoldingEveryFrameAndWantingMoreFailsClearly) {
  DeviceArray array = region.array({.budget = 5_KiB, .mode = Mode::write, .patience = 200ms});
  const ArrayView<int> view = array.view<int>();
  bool has_inner_one_worked = true;
  while (!view.update(0, [&](int& /*held*/) { has_inner_one_worked = view.store(kPerLine, 1); })) {
    EXPECT_ERROR(timed_out, "patience", array.wait());  // A busy machine.
  }
  EXPECT_FALSE(has_inner_one_worked);
  EXPECT_ERROR(no_space, "the line at offset 4096 got no frame", array.wait());
}

TEST_F(HostArrays, FlushAndRefreshAreSafeBesideRunningThreads) {
  DeviceArray array = region.array({.budget = 80_KiB, .mode = Mode::write});
  constexpr unsigned kThreads = 6, kRounds = 10, kLines = 40;
  auto counting = std::async(std::launch::async, [view = array.view<int>()] {
    on_threads(kThreads, [&](unsigned thread) {
      for (unsigned step = 0; step < kRounds * kLines; ++step) {
        const std::uint64_t index = (step + thread * 7) % kLines * kPerLine + thread;
        view[index] = view[index] + 1;
      }
    });
  });
  do {
    region.flush();
    region.refresh();
  } while (counting.wait_for(1ms) != std::future_status::ready);
  array.close();
  for (unsigned at = 0; at < kLines * kThreads; ++at) {
    numbers[at / kThreads * kPerLine + at % kThreads] += kRounds;
  }
  EXPECT_EQ(stored(), numbers);
}

TEST_F(HostArrays, AClosedRegionFailsMisses) {
  DeviceArray array = region.array({.mode = Mode::write});
  array.view<int>()[0] = 5;
  region.publish("numbers");
  array.view<int>()[1] = 6;
  region.close();
  EXPECT_FALSE(array.view<int>().store(kPerLine, 7));
  EXPECT_ERROR(invalid_argument, "is closed", array.wait());
  std::vector<int> now(2);
  pool.open("numbers").read(0, now).wait();
  EXPECT_EQ(now, (std::vector{5, 6}));
}

/// Stands for a warp of which all lanes are active, and all want the same line.
struct Warp {
  static constexpr unsigned kLanes = 5;
  static inline thread_local unsigned lane = 0;
  static inline std::barrier<> barrier{kLanes};
  static inline kernel::Word shared = 0;

  Warp(kernel::Word /*key*/, kernel::Word /*other_key*/) {}
  static unsigned size() { return kLanes; }
  static unsigned rank() { return lane; }
  static void meet() { barrier.arrive_and_wait(); }
  static kernel::Word share(kernel::Word value) {
    if (lane == 0) shared = value;
    meet();
    value = shared;
    meet();
    return value;
  }
};

TEST_F(HostArrays, ATeamSharesOneRequestItsCopiesAndItsFailure) {
  DeviceArray array = region.array({.budget = 9_KiB, .mode = Mode::write});
  const auto lines = std::bit_cast<kernel::Lines>(array.view<int>());
  const auto negate_in = [&](std::uint64_t line) {
    std::atomic<unsigned> succeeded = 0;
    on_threads(Warp::kLanes, [&](unsigned lane) {
      Warp::lane = lane;
      succeeded +=
          kernel::visit<Warp>(lines, line * 4_KiB + lane * 800, true,
                              [](std::byte* bytes) { *reinterpret_cast<int*>(bytes) *= -1; });
    });
    return succeeded.load();
  };
  for (std::uint64_t line = 0; line < 20; ++line) {
    ASSERT_EQ(negate_in(line), Warp::kLanes);
    for (unsigned lane = 0; lane < Warp::kLanes; ++lane)
      numbers[line * kPerLine + lane * 200] *= -1;
  }
  EXPECT_EQ(array.stats().lines_fetched, 20);
  EXPECT_EQ(array.stats().lines_written, 18);
  region.flush();
  EXPECT_EQ(stored(), numbers);

  ASSERT_EQ(negate_in(18) + negate_in(19), 2 * Warp::kLanes);
  region.close();
  EXPECT_EQ(negate_in(0), 0);
  EXPECT_ERROR(invalid_argument, "is closed", array.wait());
}

TEST(HostRing, ThousandsOfRequestsAreOutstandingAndTravelInBatches) {
  const Cluster cluster(1);
  Pool pool = connect(cluster.url(), {.transport = Transport::tcp});
  Region region = pool.create_scratch(17_MiB);
  const std::vector<std::byte> bytes = random_bytes(region.size(), 3);
  region.write(0, bytes).wait();
  const DeviceArray array = region.array();
  const auto lines = std::bit_cast<kernel::Lines>(array.view<const int>());
  const kernel::Ring& ring = lines.ring;
  ASSERT_EQ(ring.docks, 4096);

  // One thread acts as so many that wait.
  cluster.node(0).freeze();
  for (std::uint32_t line = 0, hint = 0; line < ring.docks; ++line) {
    ASSERT_EQ(ring.try_take(hint), line);
    ring.post({line, line, false});
  }
  std::this_thread::sleep_for(300ms);
  cluster.node(0).resume();
  for (std::uint32_t dock = 0; dock < ring.docks; ++dock) {
    ASSERT_TRUE(eventually([&] { return ring.answer(dock) == kernel::Ring::Answer::done; }));
  }
  EXPECT_EQ(std::memcmp(lines.docks, bytes.data(), 16_MiB), 0);
  EXPECT_GT(array.stats().most_in_flight, 2000);
}

TEST_F(HostArrays, AFeedGivesEachChunkToOneThread) {
  Feed feed = region.feed({.budget = 64_KiB, .chunk_bytes = 12_KiB});
  std::vector<int> copy(numbers.size());
  on_threads(8, [&, view = feed.view()](unsigned /*thread*/) {
    EXPECT_TRUE(view.for_each([&](const FedChunk& chunk) {
      EXPECT_EQ(chunk.offset, chunk.index * 12_KiB);
      std::memcpy(&copy[chunk.offset / sizeof(int)], chunk.data, chunk.size);
    }));
  });
  feed.wait();
  EXPECT_EQ(copy, numbers);
  EXPECT_EQ(feed.stats().chunks, divide_up(region.size(), 12_KiB));
}

TEST_F(HostArrays, AFeedDoesNotWriteBackWhatNobodyUsed) {
  {
    const Feed feed = region.feed({.budget = 64_KiB, .chunk_bytes = 16_KiB, .mode = Mode::write});
    ASSERT_TRUE(eventually([&] { return feed.stats().chunks == 4; }));
    numbers[0] = -9;
    region.write(0, numbers).wait();
  }
  region.flush();
  EXPECT_EQ(stored(), numbers);
}

TEST(HostFeed, WaitsAsLongAsChunksKeepComing) {
  Pool pool = connect("embedded", {.queue_timeout = 1s});
  const Region region = pool.create_scratch(16 * 4_KiB);
  Feed feed = region.feed({.budget = 4_KiB, .chunk_bytes = 4_KiB});
  on_threads(16, [view = feed.view()](unsigned /*thread*/) {
    EXPECT_TRUE(view.for_each([](const FedChunk&) { std::this_thread::sleep_for(100ms); }));
  });
  feed.wait();
}

TEST_F(HostArrays, AFailedLoadGivesZeroAndItsIndexIsNotMistakenForAnother) {
  DeviceArray array = region.array();
  int value = 7;
  EXPECT_FALSE(array.view<const int>().load((1ULL << 62U) + 3, value));
  EXPECT_EQ(value, 0);
  EXPECT_ERROR(out_of_range, "1125899906842624 or beyond is outside its 262144 elements of 4 bytes",
               array.wait());
}

TEST_F(HostArrays, ASmallBudgetIsNearlyAllUsed) {
  for (std::uint64_t room = 1; room < 70; ++room) {
    const std::uint64_t frames = region.array({.budget = room * 4_KiB + 3_KiB}).stats().frames;
    EXPECT_LE(frames, room);
    EXPECT_GE(3 * frames + 3, 2 * room);
  }
}

TEST_F(HostArrays, WaitSaysThatChangesHaveNowhereToGo) {
  DeviceArray array = region.array({.mode = Mode::write});
  const ArrayView<int> view = array.view<int>();
  view[0] = 1;
  region.close();
  view[0] = 2;
  EXPECT_ERROR(invalid_argument, "is closed", array.wait());
}

}  // namespace
}  // namespace farspan::test
