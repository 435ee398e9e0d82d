#include <barrier>

#include "paging/fixture.hpp"
#include "paging/traces.hpp"

namespace farspan::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, Paging, ::testing::ValuesIn(every_transport()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, PagingOnTcp, ::testing::Values(Transport::tcp),
                         ::testing::PrintToStringParamName());

constexpr std::uint64_t kPage = 64_KiB;
constexpr PinOptions kToWrite{.mode = Mode::write};

CacheOptions frames(std::uint64_t count, Mode mode = Mode::read) {
  return {.budget = count * kPage, .page_bytes = kPage, .mode = mode, .prefetch = false};
}

void go_through(Cache& cache, std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t page = first; page < end; ++page)
    ASSERT_TRUE(is_numbered(cache.pin(page * kPage, kPage))) << page;
}

TEST_P(Paging, ThreadsThatPinReadAndWriteAtRandomAgreeWithAByteArray) {
  constexpr std::uint64_t kShare = 1_MiB + 777;
  constexpr unsigned kThreads = 3;
  Pool pool = connect();
  for (const bool has_tier : {false, true}) {
    Bytes model = random_bytes(kThreads * kShare, 1);
    Region region = filled(pool, has_tier ? "tiered" : "plain", model);
    CacheOptions options{.budget = 512_KiB, .page_bytes = 16_KiB, .mode = Mode::write};
    if (has_tier) options.tiers = {{"host", 1_MiB}};
    Cache cache = region.cache(options);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (unsigned own = 0; own < kThreads; ++own) {
      threads.emplace_back([&, own] {
        std::mt19937_64 random(own);
        for (std::uint64_t round = 0, end = 0; round < 1500U / slowdown() / slowdown(); ++round) {
          const std::uint64_t size = 1 + random() % (round % 3 == 0 ? 100_KiB : 3000);
          const std::uint64_t start =
              random() % 4 != 0 && end + size <= kShare ? end : random() % (kShare - size);
          const std::uint64_t offset = own * kShare + start;
          end = start + size;
          Bytes seen(size);
          const unsigned kind = random() % 20;
          if (kind < 7) {
            const Bytes fresh = random_bytes(size, random());
            std::memcpy(cache.pin(offset, size, kToWrite).data(), fresh.data(), size);
            std::memcpy(model.data() + offset, fresh.data(), size);
          } else if (kind < 18) {
            kind < 13 ? void(std::memcpy(seen.data(), cache.pin(offset, size).data(), size))
                      : cache.read(offset, seen);
            ASSERT_TRUE(same(seen, slice(model, offset, size))) << "at " << offset;
          } else if (kind == 18) {
            cache.hint(static_cast<Hint>(random() % 3), offset, size);
          } else if (round % 8 == 0) {
            region.refresh();
          }
        }
      });
    }
    threads.clear();
    EXPECT_LE(cache.stats().frame_bytes, options.budget);
    region.flush();
    EXPECT_TRUE(same(read_all(region), model));
  }
}

TEST_P(Paging, ManyThreadsThatMissOnOnePageShareOneFetch) {
  Pool pool = connect();
  const Region region = numbered(pool, 32 * kPage);
  Cache cache = region.cache(frames(32));
  std::barrier together(6);
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&] {
      for (std::uint64_t page = 0; page < 32; ++page) {
        together.arrive_and_wait();
        EXPECT_TRUE(is_numbered(cache.pin(page * kPage, kPage)));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(cache.stats().misses, 32U);
  std::uint64_t from_nodes = 0;
  for (const Path& path : pool.paths()) from_nodes += path.bytes_read;
  EXPECT_EQ(from_nodes, region.size());
}

TEST_P(PagingOnTcp, PinningMoreThanTheBudgetIsAnErrorThatLosesNothing) {
  Pool pool = connect();
  Cache cache = numbered(pool, 16 * kPage).cache(frames(4));
  EXPECT_ERROR(no_space, "raise the budget", cache.pin(0, 4 * kPage + 1));
  std::optional<Pin> three = cache.pin(8, 3 * kPage - 8);
  const Pin one = cache.pin(9 * kPage, 8);
  EXPECT_ERROR(no_space, "pins already hold 256 KiB", cache.pin(5 * kPage, 1));
  EXPECT_TRUE(is_numbered(cache.pin(kPage, 2 * kPage)));
  Bytes around(2 * kPage);
  cache.read(12 * kPage, around);
  EXPECT_EQ(cache.stats().bytes_direct, around.size());
  EXPECT_TRUE(is_numbered(*three));
  three.reset();
  EXPECT_TRUE(is_numbered(cache.pin(5 * kPage, 3 * kPage)));
}

TEST_P(PagingOnTcp, ACacheRefusesBadArgumentsByName) {
  Pool pool = connect();
  Region region = numbered(pool, 4 * kPage);
  EXPECT_ERROR(invalid_argument, "power of two", region.cache({.page_bytes = 5000}));
  EXPECT_ERROR(invalid_argument, "does not hold one page", region.cache({.budget = 100}));
  EXPECT_ERROR(invalid_argument, "use cuda:N, host", region.cache({.tiers = {{"disk", 1_GiB}}}));
  EXPECT_ERROR(invalid_argument, "nodes with memory are",
               region.cache({.tiers = {{"numa:999", 1_GiB}}}));
  EXPECT_ERROR(invalid_argument, "given twice",
               region.cache({.tiers = {{"host", 1_MiB}, {"cpu", 1_MiB}}}));
  EXPECT_ERROR(invalid_argument, "must hold", region.cache({.tiers = {{"host", 1}}}));
  EXPECT_ERROR(no_space, "are to be had", region.cache({.tiers = {{"host", 100_TiB}}}));
  EXPECT_ERROR(invalid_argument, "reading only",
               pool.open("numbered").cache(frames(1, Mode::write)));
  Cache cache = region.cache(frames(2));
  EXPECT_ERROR(invalid_argument, "reading only", cache.pin(0, 1, kToWrite));
  EXPECT_ERROR(out_of_range, "outside", cache.pin(4 * kPage, 1));
  EXPECT_ERROR(out_of_range, "outside", cache.hint(Hint::will_need, 1, UINT64_MAX));
  EXPECT_ERROR(invalid_argument, "null", cache.read(0, {nullptr, 1}));
  EXPECT_EQ(cache.pin(4 * kPage, 0).size(), 0U);
  const Pin kept = cache.pin(0, 2 * kPage);
  cache.close();
  EXPECT_ERROR(invalid_argument, "is closed", cache.pin(0, 1));
  EXPECT_TRUE(is_numbered(kept));
}

TEST_P(PagingOnTcp, ChangesReachThePoolInTheBackgroundByFlushAndByClosing) {
  Pool pool = connect();
  Region region = numbered(pool, 8 * kPage);
  Cache cache = region.cache(frames(8, Mode::write));
  const auto set = [&](std::uint64_t offset) {
    cache.pin(offset, 8, kToWrite).as<std::uint64_t>()[0] = 42;
  };
  set(kPage);
  EXPECT_TRUE(eventually([&] { return stored_word(region, kPage) == 42; }));

  const Pin kept = cache.pin(2 * kPage, 16, kToWrite);
  set(2 * kPage + 800);
  region.flush();
  EXPECT_EQ(stored_word(region, 2 * kPage + 800), 42U);
  kept.as<std::uint64_t>()[0] = 43;
  kept.commit();
  region.flush();
  EXPECT_EQ(stored_word(region, 2 * kPage), 43U);
  EXPECT_ERROR(invalid_argument, "still kept", region.close());

  kept.as<std::uint64_t>()[1] = 44;
  cache.close();
  EXPECT_EQ(stored_word(region, 2 * kPage + 8), 44U);
  EXPECT_EQ(cache.stats().bytes_written, 8U + 8 + 16 + 16);
  region.close();
}

TEST_P(PagingOnTcp, RefreshShowsAReadersCacheAndItsTiersWhatWasFlushed) {
  Pool pool = connect();
  Region writer = numbered(pool, 8 * kPage);
  Region reader = pool.open("numbered");
  CacheOptions options = frames(2);
  options.tiers = {{"host", 8 * kPage}};
  Cache cache = reader.cache(options);
  go_through(cache, 0, 8);
  const Bytes fresh = random_bytes(writer.size(), 2);
  writer.write(0, fresh).wait();
  go_through(cache, 0, 8);
  reader.refresh();
  Bytes seen(fresh.size());
  cache.read(0, seen);
  EXPECT_TRUE(same(seen, fresh));
}

TEST_P(PagingOnTcp, ALostNodeFailsPinsByNameAndUnstoredChangesAreReported) {
  start(1);
  Pool pool = connect();
  Region region = numbered(pool, 8 * kPage);
  Cache cache = region.cache(frames(2, Mode::write));
  std::optional<Pin> pin = cache.pin(0, kPage, kToWrite);
  cluster->node(0).freeze();
  EXPECT_ERROR(timed_out, "deadline", cache.pin(kPage, 1, {.deadline = 50ms}));
  cluster->node(0).resume();
  EXPECT_TRUE(is_numbered(cache.pin(kPage, kPage)));
  std::optional<Pin> other = cache.pin(kPage, kPage, kToWrite);
  cluster->node(0).kill();
  pin->data()[0] = std::byte{9};
  pin.reset();
  other.reset();
  EXPECT_ERROR(unavailable, "cannot be stored", cache.pin(5 * kPage, 1));
  EXPECT_EQ(cache.pin(0, 1).data()[0], std::byte{9});
  EXPECT_ERROR(unavailable, cluster->address(0), region.flush());
  EXPECT_ERROR(unavailable, cluster->address(0), cache.close());
}

TEST_P(PagingOnTcp, AFlushOfKeptPinsEndsByItsDeadline) {
  start(1);
  Pool pool = connect({.timeout = 1h});
  Region region = numbered(pool, 8 * kPage);
  Cache cache = region.cache(frames(8, Mode::write));
  const Pin kept = cache.pin(0, 4 * kPage, kToWrite);
  kept.as<std::uint64_t>().back() = 5;
  kept.commit();
  cluster->node(0).freeze();
  EXPECT_ERROR(timed_out, "deadline", region.flush(100ms));
  cluster->node(0).resume();
  region.flush();
  EXPECT_EQ(stored_word(region, 4 * kPage - 8), 5U);
}

TEST_P(PagingOnTcp, SmallScatteredReadsGoDirectUntilTheirPageIsHot) {
  Pool pool = connect();
  Cache cache = numbered(pool, 512 * kPage).cache({.budget = 16 * kPage, .page_bytes = kPage});
  std::mt19937_64 random(1);
  const auto read_one = [&](std::uint64_t page) {
    const std::uint64_t offset = page * kPage + random() % (kPage / 8) * 8;
    std::uint64_t word = 0;
    cache.read(offset, {&word, sizeof word});
    EXPECT_EQ(word, offset / 8);
  };
  for (std::uint64_t i = 0; i < 16; ++i) static_cast<void>(cache.pin(random() % 512 * kPage, 1));
  const std::uint64_t before = cache.stats().bytes_read;
  for (int i = 0; i < 500; ++i) read_one(random() % 512);
  EXPECT_LE(cache.stats().bytes_read - before, 2 * kPage);
  for (int i = 0; i < 20; ++i) read_one(300);
  const CacheStats hot = cache.stats();
  for (int i = 0; i < 20; ++i) read_one(300);
  EXPECT_EQ(cache.stats().bytes_direct, hot.bytes_direct);
  EXPECT_EQ(cache.stats().hits, hot.hits + 20);
}

TEST_P(PagingOnTcp, HintsFetchKeepAndDrop) {
  Pool pool = connect();
  Cache cache = numbered(pool, 128 * kPage).cache(frames(16));
  const auto misses_in = [&](std::uint64_t first, std::uint64_t end) {
    const std::uint64_t before = cache.stats().misses;
    go_through(cache, first, end);
    return cache.stats().misses - before;
  };
  go_through(cache, 0, 16);
  cache.hint(Hint::done_with, 2 * kPage, 3 * kPage);
  go_through(cache, 16, 19);
  EXPECT_EQ(misses_in(5, 16), 0U);
  EXPECT_EQ(misses_in(2, 5), 3U);

  cache.hint(Hint::will_need, 40 * kPage, 6 * kPage);
  EXPECT_TRUE(eventually([&] { return cache.stats().bytes_read == 28 * kPage; }));
  EXPECT_EQ(misses_in(40, 46), 0U);

  cache.hint(Hint::read_mostly, 50 * kPage, 4 * kPage);
  go_through(cache, 50, 128);
  EXPECT_EQ(misses_in(50, 54), 0U);
  EXPECT_EQ(misses_in(54, 58), 4U);
}

TEST_P(PagingOnTcp, WithStableAddressesEveryPinLiesAtItsOffset) {
  Pool pool = connect();
  CacheOptions options = frames(4);
  options.stable_addresses = true;
  Cache cache = numbered(pool, 64 * kPage).cache(options);
  for (const std::uint64_t page : {5, 60, 0, 33, 5, 61, 17}) {
    const Pin pin = cache.pin(page * kPage + 8, 2 * kPage);
    EXPECT_EQ(pin.data(), cache.address() + pin.offset());
    EXPECT_TRUE(is_numbered(pin));
  }
}

TEST_P(PagingOnTcp, OnEveryTraceItWaitsLessThanNextPageAndLeapDo) {
  constexpr std::uint64_t kPages = 2048;
  start(1);
  Pool pool = connect();
  const Region region = numbered(pool, kPages * kTracePageBytes);
  const auto look = [](std::uint64_t offset, ConstBuffer page) {
    ASSERT_EQ(*reinterpret_cast<const std::uint64_t*>(page.data()), offset / 8);
  };
  for (const Trace& trace : make_traces(kPages, 1)) {
    const Cost own = cost_of_cache(trace, region, kPages / 4, look);
    const std::uint64_t best =
        std::min(cost_of_next_page(trace, kPages / 4).waits, cost_of_leap(trace, kPages / 4).waits);
    EXPECT_LE(own.waits, trace.repeats ? best / 2 : best * 105 / 100) << trace.name;
    EXPECT_TRUE(trace.name != "uniform" || own.fetches < own.waits * 105 / 100) << own.fetches;
  }
}

}  // namespace
}  // namespace farspan::test
