#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <numeric>
#include <random>

#include "paging/fixture.hpp"
#include "paging/traces.hpp"
#include "paging/userfault.hpp"
#include "tools/run/heap.hpp"

namespace farspan::test {
namespace {

/// The least with which pages are moved.
constexpr std::uint64_t kMovingBudget = 64_MiB;

std::uint64_t resident_bytes(const Mapping& mapping) {
  std::vector<unsigned char> pages((mapping.size() + kBlock - 1) / kBlock);
  EXPECT_EQ(mincore(mapping.data(), mapping.size(), pages.data()), 0);
  return kBlock * std::count_if(pages.begin(), pages.end(),
                                [](unsigned char page) { return (page & 1U) != 0; });
}

::testing::AssertionResult scan(const Mapping& mapping, std::uint64_t stride = kBlock) {
  for (std::uint64_t at = 0; at < mapping.size(); at += stride) {
    if (peek(mapping, at) != at / 8) return ::testing::AssertionFailure() << "wrong at " << at;
  }
  return ::testing::AssertionSuccess();
}

/// For a test's own child, whose death a sanitizer would otherwise take for a finding.
void die_plainly() {
  prctl(PR_SET_DUMPABLE, 0);
  for (const int number : {SIGSEGV, SIGBUS}) std::signal(number, SIG_DFL);
}

/// Turns a fatal signal of one access into its number.
class Trap {
 public:
  static int of(const std::function<void()>& access) {
    struct sigaction action {};
    std::array<struct sigaction, 2> before{};
    action.sa_handler = [](int number) { siglongjmp(back(), number); };
    sigaction(SIGBUS, &action, &before[0]);
    sigaction(SIGSEGV, &action, &before[1]);
    const int number = sigsetjmp(back(), 1);
    if (number == 0) access();
    sigaction(SIGBUS, &before[0], nullptr);
    sigaction(SIGSEGV, &before[1], nullptr);
    return number;
  }

 private:
  static sigjmp_buf& back() {
    static sigjmp_buf place;
    return place;
  }
};

TEST_P(Paging, ThreadsThatUseAMappingAtRandomAgreeWithAnArrayWithinTheBudget) {
  constexpr unsigned kThreads = 3;
  const std::uint64_t size = (slowdown() == 1 ? 24_MiB : 6_MiB) + 1000;
  Pool pool = connect();
  Region region = numbered(pool, size);
  std::vector<std::uint64_t> model(size / 8);
  std::iota(model.begin(), model.end(), 0);
  Mapping mapping = region.map(4_MiB);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (unsigned own = 0; own < kThreads; ++own) {
    // Each has every third word, so they meet on all pages.
    threads.emplace_back([&, own] {
      std::mt19937_64 random(own);
      for (int round = 0; round < 120 / slowdown(); ++round) {
        const bool writes = random() % 2 == 0;
        const std::uint64_t step = std::array{170, 170, -170, 1700, 99'991}[random() % 5];
        for (std::uint64_t i = random(), count = random() % 200; count != 0; --count, i += step) {
          const std::uint64_t word = i % (model.size() / kThreads) * kThreads + own;
          ASSERT_EQ(peek(mapping, word * 8), model[word]);
          if (writes) poke(mapping, word * 8, model[word] = random());
        }
        if (round % 20 == 5) region.flush();
        if (round % 20 == 15) region.refresh();
        if (round % 10 == 0)
          mapping.hint(static_cast<Hint>(random() % 3), random() % (size / 2), size / 2);
        EXPECT_LE(mapping.stats().resident_bytes, 4_MiB);
      }
    });
  }
  threads.clear();
  EXPECT_LE(resident_bytes(mapping), 4_MiB);
  mapping.close();
  const auto bytes = std::as_bytes(std::span(model));
  EXPECT_TRUE(same(read_all(region), {bytes.begin(), bytes.end()}));
}

TEST_P(PagingOnTcp, AScanIsFetchedAheadAndMovedWhereTheKernelCanAndLoopsKeepHits) {
  start(1, 192_MiB);
  Pool pool = connect();
  const Region region = numbered(pool, 128_MiB);
  for (const bool copies : {false, true}) {
    const Mapping mapping = region.map({.budget = kMovingBudget, .always_copy = copies});
    EXPECT_TRUE(scan(mapping));
    const MapStats first = mapping.stats();
    EXPECT_LE(first.misses, 8U);
    EXPECT_EQ(first.bytes_read, region.size());
    EXPECT_EQ(first.bytes_moved > region.size() * 3 / 4,
              !copies && paging::Userfault(false).can_move());
    EXPECT_TRUE(scan(mapping));
    EXPECT_LE(mapping.stats().bytes_read - first.bytes_read, region.size() - kMovingBudget / 2);
    EXPECT_LE(resident_bytes(mapping), kMovingBudget);
  }
  const Mapping strided = region.map({.budget = 8_MiB});
  EXPECT_TRUE(scan(strided, 40_KiB));
  EXPECT_LE(strided.stats().misses, 8U);
  EXPECT_LE(strided.stats().bytes_read, region.size() / 9);
  const Mapping plain = region.map({.budget = 8_MiB, .prefetch = false});
  EXPECT_TRUE(scan(plain, 1_MiB));
  EXPECT_EQ(plain.stats().bytes_read, 128 * kBlock);
}

TEST_P(PagingOnTcp, RunsWithShortGapsAreFetchedAhead) {
  start(1);
  Pool pool = connect();
  const Region region = numbered(pool, 32_MiB);
  for (const auto& [run, stride] :
       {std::pair{16U, 20U}, {16, 27}, {16, 32}, {3, 7}, {64, 100}, {100, 140}, {512, 663}}) {
    const Mapping mapping = region.map({.budget = 8_MiB});
    for (std::uint64_t page = 0; page < region.size() / kBlock; ++page) {
      if (page % stride >= run) continue;
      ASSERT_EQ(peek(mapping, page * kBlock), page * kBlock / 8);
    }
    // Long runs are followed as one walk or as many, by the order in which batches happen to land.
    const std::uint64_t touched = region.size() / kBlock * run / stride;
    EXPECT_LE(mapping.stats().misses, run > 32 ? touched / 16 : 64) << stride;
    EXPECT_LE(mapping.stats().bytes_read, region.size() * run / stride * 8 / 5) << stride;
  }
}

TEST_P(PagingOnTcp, RunsAtAStrideAreMovedTooAndKeepTheirChanges) {
  start(1, 256_MiB);
  Pool pool = connect();
  const Region region = numbered(pool, 192_MiB);
  const auto is_in_run = [](std::uint64_t at) { return at % 128_KiB < 64_KiB; };
  const auto is_changed = [](std::uint64_t at) { return at % 5_MiB == kBlock; };
  Mapping mapping = region.map({.budget = kMovingBudget, .mode = Mode::write});
  for (std::uint64_t at = 0; at < region.size(); at += kBlock) {
    if (!is_in_run(at)) continue;
    ASSERT_EQ(peek(mapping, at), at / 8);
    if (is_changed(at)) poke(mapping, at, 0);
  }
  EXPECT_EQ(mapping.stats().bytes_moved > 80_MiB, paging::Userfault(false).can_move())
      << mapping.stats().bytes_moved;
  EXPECT_LE(resident_bytes(mapping), kMovingBudget);
  mapping.flush();
  mapping.close();
  const Mapping fresh = region.map({.budget = kMovingBudget});
  for (std::uint64_t at = 0; at < region.size(); at += kBlock)
    ASSERT_EQ(peek(fresh, at), is_changed(at) ? 0 : at / 8);
}

TEST_P(PagingOnTcp, RandomAccessGetsTheMemoryOfTheLandingAndAScanGetsItBack) {
  start(1);
  Pool pool = connect();
  const Region region = numbered(pool, 32_MiB);
  const Mapping mapping = region.map({.budget = 8_MiB});
  std::mt19937_64 random(1);
  for (int round = 0; round < 2; ++round) {
    const std::uint64_t misses = mapping.stats().misses;
    EXPECT_TRUE(scan(mapping));
    EXPECT_LE(mapping.stats().misses - misses, 1000U);
    EXPECT_LE(resident_bytes(mapping), 8_MiB * 29 / 32);
    for (int i = 0; i < 6000; ++i) peek(mapping, random() % region.size() / 8 * 8);
    EXPECT_GT(resident_bytes(mapping), 8_MiB * 29 / 32);
    EXPECT_LE(resident_bytes(mapping), 8_MiB);
  }
}

TEST_P(PagingOnTcp, RandomAccessEvictsNeitherThePageBeforeNorThoseThatAreReadMostly) {
  start(1);
  Pool pool = connect();
  const Region region = numbered(pool, 32_MiB);
  Mapping mapping = region.map({.budget = 16_MiB, .mode = Mode::write, .prefetch = false});
  mapping.hint(Hint::read_mostly, 0, 2_MiB);
  const auto misses_in = [&](std::uint64_t from, std::uint64_t size) {
    const std::uint64_t before = mapping.stats().misses;
    for (std::uint64_t at = from; at < from + size; at += kBlock) peek(mapping, at);
    return mapping.stats().misses - before;
  };
  misses_in(0, 2_MiB);
  std::mt19937_64 random(1);
  std::uint64_t repeats = 0;
  for (int i = 0; i < 15'000; ++i) {
    const auto any = [&] { return 2_MiB + random() % 30_MiB / kBlock * kBlock; };
    const std::uint64_t from = any();
    const bool was_absent = misses_in(from, 1) != 0;
    poke(mapping, any() + 8, 1);
    repeats += was_absent ? misses_in(from, 1) : 0;
  }
  EXPECT_EQ(repeats, 0U);
  EXPECT_EQ(misses_in(0, 2_MiB), 0U);
}

TEST_P(PagingOnTcp, OnZipfsTraceAMappingWaitsAboutAsOftenAsLeapWhichSeesHits) {
  constexpr std::uint64_t kPages = 16'384;
  start(1, 96_MiB);
  Pool pool = connect();
  const Region region = numbered(pool, kPages * kTracePageBytes);
  const Trace trace = make_traces(kPages, 1).at(5);
  ASSERT_EQ(trace.name, "Zipf");
  const Cost own =
      cost_of_mapping(trace, region, kPages / 4, [](std::uint64_t at, ConstBuffer page) {
        ASSERT_EQ(*reinterpret_cast<const std::uint64_t*>(page.data()), at / 8);
      });
  EXPECT_LE(own.waits, cost_of_leap(trace, kPages / 4).waits * 105 / 100);
}

TEST_P(PagingOnTcp, NoWriteIsLostWhileHugePagesAreMovedInAndOut) {
  start(1, 192_MiB);
  Pool pool = connect();
  Region region = pool.create("counters", 96_MiB);
  Mapping mapping = region.map(kMovingBudget);
  std::atomic<std::uint64_t> reader_at = 0;
  std::atomic<bool> is_over = false;
  std::map<std::uint64_t, std::uint64_t> counts;
  std::thread writer([&] {
    // It hammers where the reader's fault is about to bring a page in.
    while (!is_over) {
      const std::uint64_t at = reader_at + 8;
      poke(mapping, at, peek(mapping, at) + 1);
      ++counts[at];
    }
  });
  for (int pass = 0; pass < 3; ++pass) {
    for (std::uint64_t at = 0; at < region.size(); at += kBlock) {
      if (at % 2_MiB == 0) reader_at = at;
      peek(mapping, at);
    }
    region.flush();
  }
  is_over = true;
  writer.join();
  mapping.close();
  for (const auto& [at, count] : counts) ASSERT_EQ(stored_word(region, at), count) << at;
}

TEST_P(PagingOnTcp, OnlyDirtyPagesAreWrittenAndInTheBackground) {
  Pool pool = connect();
  Region region = numbered(pool, 8_MiB);
  const Mapping mapping = region.map(32_MiB);
  EXPECT_TRUE(scan(mapping));
  for (const std::uint64_t word : {7, 8}) {
    poke(mapping, 5_MiB, word);
    EXPECT_TRUE(eventually([&] { return stored_word(region, 5_MiB) == word; }));
  }
  region.flush();
  EXPECT_TRUE(eventually([&] { return mapping.stats().bytes_written == 2 * kBlock; }));
}

TEST_P(PagingOnTcp, PagesAheadOfAWriterAreNotStoredOverOtherWrites) {
  start(1, 192_MiB);
  Pool pool = connect();
  Region region = pool.create("shared", 32_MiB);
  const Bytes direct = random_bytes(8_MiB, 1);
  std::uint64_t round = 0;
  for (const MapOptions& kind :
       {MapOptions{.budget = kMovingBudget}, {.budget = 16_MiB}, {.prefetch = false}}) {
    for (const std::uint64_t end : {5 * kBlock, 15_MiB + 3 * kBlock}) {
      for (const bool reads_first : {false, true}) {
        region.write(end, Bytes(direct.size())).wait();
        MapOptions options = kind;
        options.mode = Mode::write;
        const Mapping mapping = region.map(options);
        for (std::uint64_t at = 0; reads_first && at < end + 2_MiB; at += kBlock) peek(mapping, at);
        ++round;
        for (std::uint64_t at = 0; at < end; at += kBlock) poke(mapping, at, round);
        region.write(end, direct).wait();
        region.flush();
        ASSERT_TRUE(same(read_range(region, end, direct.size()), direct)) << round;
        for (std::uint64_t at = end % 1_MiB; at <= end; at += 1_MiB)
          ASSERT_EQ(stored_word(region, at - kBlock), round);
      }
    }
  }
}

TEST_P(PagingOnTcp, AWriteFromAMappingToWhereItIsDirtyDoesNotWaitForItself) {
  Pool pool = connect({.timeout = 5s});
  Region region = pool.create("halves", 24_MiB);
  const Mapping mapping = region.map(4_MiB);
  for (std::uint64_t at = 0; at < region.size(); at += kBlock) poke(mapping, at, at);
  region.write(12_MiB, {mapping.data(), 12_MiB}).wait();
  region.flush();
  for (std::uint64_t at = 0; at < 12_MiB; at += 1_MiB)
    EXPECT_EQ(stored_word(region, 13_MiB + at - kBlock), 1_MiB + at - kBlock);
}

TEST_P(PagingOnTcp, AMappingOutlivesItsRegionsCloseAndKeepsTheLease) {
  Pool pool = connect();
  Region region = numbered(pool, 1_MiB);
  Mapping mapping = region.map(4_MiB);
  region.close();
  EXPECT_ERROR(busy, "", pool.open("numbered", kForWriting));
  poke(mapping, 800, 1);
  mapping.close();
  EXPECT_EQ(mapping.data(), nullptr);
  EXPECT_ERROR(invalid_argument, "is closed", mapping.flush());
  EXPECT_EQ(stored_word(pool.open("numbered", kForWriting), 800), 1U);
}

TEST_P(PagingOnTcp, AMappingServesAsABufferForItsOwnPool) {
  Pool pool = connect({.threads = 1});
  const Region region = numbered(pool, 16_MiB);
  const Mapping mapping = region.map({.budget = 64_MiB});
  Region copy = pool.create("copy", region.size());
  copy.write(0, {mapping.data(), mapping.size()}).wait();
  EXPECT_TRUE(same(read_all(copy), read_all(region)));
}

TEST_P(PagingOnTcp, APageThatCannotBeHadIsSigbusAfterAMessageAndNeverZeros) {
  start_with_holders(1, {});
  Pool pool = connect({.timeout = 500ms});
  Region region = held(pool, "weights", random_bytes(4_MiB, 1), {});
  const Mapping mapping = region.map({.budget = 4_MiB});
  const std::uint64_t first = peek(mapping, 0);
  cluster->node(1).freeze();
  testing::internal::CaptureStderr();
  EXPECT_EQ(Trap::of([&] { peek(mapping, 2_MiB); }), SIGBUS);
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::AllOf(testing::HasSubstr("\"weights\""), testing::HasSubstr(cluster->address(1))));
  EXPECT_EQ(peek(mapping, 0), first);
  cluster->node(1).resume();
  EXPECT_EQ(Trap::of([&] { peek(mapping, 2_MiB); }), SIGBUS);
  EXPECT_TRUE(eventually([&] {
    try {
      region.refresh();
      return stored_word(region, 0) == first;
    } catch (const Error&) {
      return false;
    }
  }));
  EXPECT_EQ(peek(mapping, 2_MiB), stored_word(region, 2_MiB));
}

TEST_P(PagingOnTcp, AWriteToAMappingForReadingIsSigsegv) {
  Pool pool = connect();
  const Region region = numbered(pool, 32_MiB);
  for (const bool copies : {false, true}) {
    const Mapping mapping = region.map({.budget = kMovingBudget, .always_copy = copies});
    EXPECT_EQ(Trap::of([&] { poke(mapping, 1_MiB, 0); }), SIGSEGV);
    EXPECT_TRUE(scan(mapping));
    EXPECT_EQ(Trap::of([&] { poke(mapping, 25_MiB, 0); }), SIGSEGV);
    EXPECT_TRUE(scan(mapping));
  }
}

TEST_P(PagingOnTcp, AForkedChildFaultsAndTheParentGoesOn) {
  Pool pool = connect();
  Region region = numbered(pool, 8_MiB);
  const Mapping mapping = region.map(4_MiB);
  const volatile std::byte* data = mapping.data();
  poke(mapping, 8, 5);
  for (const std::uint64_t offset : {0_MiB, 6_MiB}) {
    const pid_t child = fork();
    if (child == 0) {
      die_plainly();
      // The addresses must not be handed out again either.
      static_cast<void>(
          mmap(const_cast<std::byte*>(data), 8_MiB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      _exit(static_cast<int>(data[offset]));
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) << status;
  }
  EXPECT_TRUE(scan(mapping));
  EXPECT_EQ(peek(mapping, 8), 5U);
}

TEST_P(PagingOnTcp, PagesThatTheProgramDropsAreFetchedAgain) {
  Pool pool = connect();
  const Mapping mapping = numbered(pool, 1_MiB).map(4_MiB);
  EXPECT_TRUE(scan(mapping));
  ASSERT_EQ(madvise(mapping.data(), mapping.size(), MADV_DONTNEED), 0);
  EXPECT_TRUE(scan(mapping));
  ASSERT_EQ(madvise(mapping.data() + 41 * kBlock, 3 * kBlock, MADV_DONTNEED), 0);
  for (std::uint64_t at = 0; at < mapping.size(); at += kBlock) poke(mapping, at, at / 8);
  EXPECT_TRUE(scan(mapping));
}

TEST_P(PagingOnTcp, AnonymousMemoryTakesThePoolOnlyAsItIsEvictedAndEndsAsSigbusWhenThatIsFull) {
  start(1, 80_MiB);
  Pool pool = connect();
  Mapping mapping = pool.map(1_TiB, {.budget = 4_MiB});
  EXPECT_EQ(peek(mapping, 900_GiB), 0U);
  EXPECT_LT(used_bytes(pool), 4_MiB);
  for (int round = 0; round < 5; ++round) {
    const std::uint64_t base = round * 100_GiB;
    for (std::uint64_t at = base; at < base + 20_MiB; at += kBlock) poke(mapping, at, at + 1);
    for (std::uint64_t at = base; at < base + 20_MiB; at += kBlock)
      ASSERT_EQ(peek(mapping, at), at + 1);
    mapping.discard(base + kBlock, 20_MiB);
    EXPECT_EQ(peek(mapping, base), base + 1);
    for (std::uint64_t at = kBlock; at < 20_MiB; at += 1_MiB)
      ASSERT_EQ(peek(mapping, base + at), 0U);
  }
  EXPECT_ERROR(invalid_argument, "whole pages", mapping.discard(1, kBlock));
  EXPECT_ERROR(invalid_argument, "that this process can have",
               pool.map(50_TiB, {.budget = 50_TiB}));
  EXPECT_ERROR(invalid_argument, "too small", pool.map(1_GiB, {.budget = 1_MiB}));
  testing::internal::CaptureStderr();
  EXPECT_EQ(Trap::of([&] {
              for (std::uint64_t at = 0; at < 200_MiB; at += kBlock) poke(mapping, at, at + 2);
            }),
            SIGBUS);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("cannot be stored"));
}

TEST(FarHeap, AlignsGrowsInPlaceAndDiscardsWhatIsFreed) {
  auto* const base = reinterpret_cast<std::byte*>(1_GiB);
  std::vector<Range> discarded;
  run::Heap heap({base, 64_MiB}, [&](Range range) { discarded.push_back(range); });
  void* small = heap.allocate(1_MiB + 1, 0);
  void* large = heap.allocate(4_MiB, 0);
  EXPECT_EQ(large, base + 2_MiB);
  EXPECT_EQ(heap.allocate(1, 16_MiB), base + 16_MiB);
  EXPECT_EQ(heap.allocate(SIZE_MAX, 0), nullptr);
  EXPECT_TRUE(heap.resize_in_place(large, 14_MiB));
  EXPECT_FALSE(heap.resize_in_place(large, 14_MiB + 1));
  EXPECT_TRUE(heap.resize_in_place(large, 1_MiB));
  heap.free(small);
  EXPECT_THAT(discarded, testing::ElementsAre(Range{3_MiB, 13_MiB}, Range{0, 1_MiB + kBlock}));
  EXPECT_ERROR(invalid_argument, "has been freed", heap.free(small));
  EXPECT_EQ(heap.size_of(large), 1_MiB);
}

}  // namespace
}  // namespace farspan::test
