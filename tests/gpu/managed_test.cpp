// Guided managed memory.

#include "farspan/managed.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "cuda_double/gpu_support.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

constexpr std::uint64_t kPage = 2_MiB;
constexpr std::uint64_t kPages = 64;

class Managed : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (HasFatalFailure() || IsSkipped()) return;
    must(extra_driver().mem_alloc_managed(&start, kPages * kPage, cuda::kAttachGlobal));
    stream.emplace(0);
  }

  void TearDown() override {
    guide.reset();
    stream.reset();
    if (start != 0) must(cuda::driver().mem_free(start));
    GpuTest::TearDown();
  }

  [[nodiscard]] std::byte* page(std::uint64_t number) const {
    return cuda::pointer(start) + number * kPage;
  }
  [[nodiscard]] Buffer all() const { return {page(0), kPages * kPage}; }
  [[nodiscard]] Queue queue() const { return stream->get(); }

  void begin(std::uint64_t budget_pages, bool prefetch = true) {
    guide.emplace(all(), ManagedOptions{.budget = budget_pages * kPage, .prefetch = prefetch});
  }

  /// A kernel that writes the first byte of each page.
  void run(std::uint64_t first, std::uint64_t count = 1, unsigned char value = 1) {
    guide->use(first * kPage, count * kPage, queue());
    for (std::uint64_t i = 0; i < count; ++i) queue_fill(queue(), page(first + i), value, 1);
  }

  /// Waits for the kernels and the moves.
  ManagedStats finish() {
    const ManagedStats stats = guide->stats();
    guide.reset();
    stream->synchronize();
    return stats;
  }

  cuda::Address start = 0;
  std::optional<cuda::OwnedStream> stream;
  std::optional<ManagedGuide> guide;
};

TEST_F(Managed, AScanIsFetchedAheadAndKeepsItsBytes) {
  begin(16);
  for (std::uint64_t at = 0; at < kPages; at += 2) run(at, 2, at + 1);
  const ManagedStats stats = finish();
  EXPECT_EQ(stats.hits + stats.misses, kPages);
  EXPECT_LE(stats.misses, 8U);
  EXPECT_EQ(stats.prefetched_in_vain, 0U);
  EXPECT_EQ(stats.bytes_to_device, kPages * kPage);
  EXPECT_EQ(stats.bytes_to_host, (kPages - 16) * kPage);
  EXPECT_EQ(stats.resident_bytes, 16 * kPage);
  for (std::uint64_t at = 0; at < kPages; ++at) EXPECT_EQ(int(*page(at)), at / 2 * 2 + 1);
}

TEST_F(Managed, AnOrderThatRepeatsIsLearnt) {
  std::vector<std::uint64_t> order(kPages);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  begin(16);
  for (const std::uint64_t each : order) run(each);
  const std::uint64_t at_first = guide->stats().misses;
  for (const std::uint64_t each : order) run(each);
  EXPECT_GT(at_first, kPages / 2);
  EXPECT_LT(finish().misses - at_first, kPages / 4);
}

TEST_F(Managed, TheCallerDoesNotWaitForABlockedQueue) {
  begin(1);
  const Gate gate(queue());
  for (std::uint64_t at = 0; at < 3; ++at) run(at);
  EXPECT_TRUE(gate.holds());
}

TEST_F(Managed, WrongArgumentsAreRefused) {
  const DeviceBytes plain(filled(1, 0));
  EXPECT_ERROR(invalid_argument, "cudaMallocManaged", ManagedGuide({plain.data(), 1}));
  EXPECT_ERROR(invalid_argument, "cudaMallocManaged", ManagedGuide(Bytes(1)));
  EXPECT_ERROR(invalid_argument, "allocation ends", ManagedGuide({page(1), kPages * kPage}));
  EXPECT_ERROR(invalid_argument, "cuda:N", ManagedGuide(all(), {.device = "host"}));
  EXPECT_ERROR(invalid_argument, "holds no page", ManagedGuide(all(), {.budget = 1_MiB}));
  begin(4);
  EXPECT_ERROR(out_of_range, "outside the buffer", guide->use(kPages * kPage, 1));
  EXPECT_ERROR(out_of_range, "outside the buffer", guide->hint(Hint::done_with, 1, UINT64_MAX));
  EXPECT_ERROR(no_space, "10 MiB of pages, and the budget is 8 MiB", guide->use(0, 4 * kPage + 1));
  guide->use(kPages * kPage, 0);
  EXPECT_EQ(guide->stats().bytes_to_device, 0U);
  const ManagedGuide taken = std::move(*guide);
  EXPECT_ERROR(invalid_argument, "moved from", guide->use(0, 1));
}

class ManagedOnDouble : public Managed {
 protected:
  [[nodiscard]] bool is_on_device(std::uint64_t number) const {
    return cuda_double().is_resident(page(number), 0);
  }
  [[nodiscard]] bool is_on_host(std::uint64_t number) const {
    return cuda_double().is_resident(page(number), -1);
  }
};

TEST_F(ManagedOnDouble, WithoutAGuideEveryPageFaults) {
  for (std::uint64_t at = 0; at < 2 * kPages; ++at) queue_fill(queue(), page(at % kPages), 0, 1);
  stream->synchronize();
  EXPECT_EQ(cuda_double().managed_faults(), kPages);
  EXPECT_EQ(cuda_double().most_managed_bytes(), kPages * kPage);
}

TEST_F(ManagedOnDouble, BudgetsHoldAndNoKernelFaultsWhateverTheOrder) {
  for (const std::uint64_t budget : {1, 3, 12}) {
    SCOPED_TRACE(budget);
    std::mt19937 random(budget);
    const cuda::OwnedStream second(0);
    const std::array<Queue, 3> queues{queue(), second.get(), nullptr};
    begin(budget);
    for (std::uint64_t step = 0, at = 0; step < 400; ++step) {
      at = (random() % 8 == 0 ? random() : at + 1) % (kPages - 4);
      if (random() % 8 == 0) {
        guide->hint(static_cast<Hint>(random() % 3), random() % (kPages - 4) * kPage, 4 * kPage);
      }
      const std::array<Range, 2> ranges{{{at * kPage + 1, 1}, {random() % 4 * kPage, 1}}};
      const auto used = std::span(ranges).first(budget > 1 ? 2 : 1);
      const std::size_t which = random() % queues.size();
      guide->use(used, queues.at(which));
      for (const Range& range : used) {
        queue_fill(queues.at(which), page(0) + range.offset + 8 * which, 0, 1);
      }
    }
    guide->hint(Hint::done_with, 0, kPages * kPage);
    EXPECT_EQ(finish().resident_bytes, 0U);
    EXPECT_EQ(cuda_double().managed_faults(), 0U);
    EXPECT_EQ(cuda_double().most_managed_bytes(), budget * kPage);
  }
}

TEST_F(ManagedOnDouble, AKernelWaitsForItsPages) {
  begin(4);
  cuda_double().hold_copies(true);
  run(0);
  const auto done = device::backend("cuda:0").record(queue());
  EXPECT_FALSE(eventually([&] { return done->fired(); }, std::chrono::milliseconds(30)));
  cuda_double().hold_copies(false);
  finish();
  EXPECT_EQ(cuda_double().managed_faults(), 0U);
}

TEST_F(ManagedOnDouble, PagesArriveWhileAnEarlierKernelRuns) {
  begin(16);
  for (std::uint64_t at = 0; at < 40; ++at) run(at);
  const std::uint64_t misses = guide->stats().misses;
  const Gate gate(queue());
  run(40);
  run(41);
  EXPECT_TRUE(eventually([&] { return is_on_device(43); }, std::chrono::seconds(5)));
  EXPECT_EQ(guide->stats().misses, misses);
}

TEST_F(ManagedOnDouble, APageLeavesOnlyAfterItsKernelsInEveryQueue) {
  const cuda::OwnedStream other(0);
  begin(1);
  Gate gate(other.get());
  guide->use(0, 1, other.get());
  queue_fill(other.get(), page(0) + 1, 0, 1);
  run(0);
  run(1);
  EXPECT_FALSE(eventually([&] { return is_on_device(1); }, std::chrono::milliseconds(30)));
  gate.open();
  finish();
  EXPECT_EQ(cuda_double().managed_faults(), 0U);
  EXPECT_FALSE(is_on_device(0));
}

TEST_F(ManagedOnDouble, WithoutPrefetchOnlyWhatIsUsedMoves) {
  begin(16, false);
  for (std::uint64_t at = 0; at < 8; ++at) run(at);
  EXPECT_EQ(finish().misses, 8U);
  EXPECT_EQ(cuda_double().most_managed_bytes(), 8 * kPage);
}

TEST_F(ManagedOnDouble, WillNeedFetchesWhatFitsBesideTheLatestUse) {
  begin(4, false);
  run(0);
  guide->hint(Hint::will_need, 10 * kPage, 20 * kPage);
  EXPECT_EQ(finish().prefetched, 3U);
  EXPECT_TRUE(is_on_device(0) && is_on_device(10) && is_on_device(12));
  EXPECT_FALSE(is_on_device(13));
}

TEST_F(ManagedOnDouble, DoneWithSendsWholePagesBackWhoeverBroughtThem) {
  queue_fill(queue(), page(2), 0, 1);
  stream->synchronize();
  begin(4, false);
  run(0, 2);
  run(3);
  guide->hint(Hint::done_with, 1, 4 * kPage - 2);
  EXPECT_EQ(finish().resident_bytes, 2 * kPage);
  EXPECT_TRUE(is_on_device(0) && is_on_host(1) && is_on_host(2) && is_on_device(3));
}

TEST_F(ManagedOnDouble, ReadMostlyPagesAreCopiedAndKeptYetCanLeave) {
  const DeviceBytes sink(filled(1, 0));
  begin(4, false);
  run(10, 4);
  guide->hint(Hint::read_mostly, 0, kPage);
  const auto read = [&] {
    guide->use(0, 1, queue());
    queue_copy(queue(), sink.data(), page(0), 1);
  };
  read();
  for (std::uint64_t at = 20; at < 30; ++at) run(at);
  stream->synchronize();
  EXPECT_TRUE(is_on_device(0) && is_on_host(0));

  Gate gate(queue());
  read();
  run(40, 4);
  gate.open();
  finish();
  EXPECT_FALSE(is_on_device(0));
  EXPECT_EQ(cuda_double().managed_faults(), 0U);
  EXPECT_EQ(cuda_double().most_managed_bytes(), 4 * kPage);
}

TEST_F(ManagedOnDouble, ABufferMayBePartOfItsAllocation) {
  guide.emplace(Buffer(page(2) - 100, kPage + 200), ManagedOptions{.budget = 2 * kPage});
  guide->use(99, 2, queue());
  EXPECT_EQ(finish().bytes_to_device, kPage + 100);
  EXPECT_TRUE(is_on_device(1) && is_on_device(2) && is_on_host(0) && is_on_host(3));
}

TEST_F(ManagedOnDouble, WhatTheDriverCannotDoIsAnError) {
  begin(4);
  must(extra_driver().stream_begin_capture(stream->get(), cuda::CaptureMode::global));
  EXPECT_ERROR(invalid_argument, "being captured", guide->use(0, 1, queue()));
  cuda::Graph graph = nullptr;
  must(extra_driver().stream_end_capture(stream->get(), &graph));
  cuda_double().fail_call("cuMemPrefetchAsync_v2", 0, cuda::Result::invalid_value);
  EXPECT_ERROR(device, "cannot prefetch managed memory", guide->use(0, 1, queue()));
  run(0, 4);
  finish();
  EXPECT_EQ(cuda_double().managed_faults(), 0U);
  cuda_double().set_attribute(0, cuda::DeviceAttribute::concurrent_managed_access, 0);
  EXPECT_ERROR(unsupported, "lacks concurrent managed access", begin(4));
}

TEST_F(ManagedOnDouble, AnOldDriverIsCalledInItsOwnWay) {
  expect_in_fresh_process("LD_LIBRARY_PATH", folder_of_double() / "old", [&] {
    begin(1);
    guide->hint(Hint::read_mostly, 0, 1);
    run(0);
    run(1);
    finish();
    return ::testing::AssertionResult(
        cuda_double().calls("cuMemPrefetchAsync") == 3 && cuda_double().calls("cuMemAdvise") == 4 &&
        cuda_double().managed_faults() == 0 && !is_on_device(0) && is_on_device(1));
  });
}

}  // namespace
}  // namespace farspan::test
