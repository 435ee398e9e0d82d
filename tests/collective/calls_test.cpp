#include <poll.h>

#include <deque>
#include <fstream>
#include <latch>
#include <numeric>
#include <random>
#include <thread>

#include "collective/fixture.hpp"
#include "collective/signature.hpp"

namespace farspan::test {

INSTANTIATE_TEST_SUITE_P(, EveryLine,
                         ::testing::ValuesIn(node_rdma_devices()
                                                 ? std::vector{Transport::rdma}
                                                 : std::vector{Transport::shm, Transport::tcp}),
                         [](const auto& each) { return std::string(to_string(each.param)); });

namespace {

TEST_P(EveryLine, EveryAlgorithmGivesTheRightNumbers) {
  const bool is_emulated = GetParam() == Transport::rdma;
  for (const unsigned size : is_emulated ? std::vector{3U} : std::vector{1U, 2U, 3U, 5U}) {
    run_ranks(fresh_group(size, GetParam()), [&](Group& group) {
      unsigned turn = 0;
      for (const auto& [kind, algorithm] : every_algorithm()) {
        // The last fills a line's ring several times over.
        for (const std::uint64_t count : {0, 1, 7, 2051, size == 2 ? 200'003 : 40'003}) {
          const unsigned root = collective::has_root(kind) ? turn % size : 0;
          const Case buffers(kind, count, root, ++turn % 2 == 0, group.rank(), size);
          buffers.start(group, {.algorithm = algorithm}).wait();
          ASSERT_TRUE(buffers.is_right()) << to_string(algorithm) << " on " << size << " ranks";
        }
      }
      EXPECT_EQ(group.paths().size(), size - 1);
      for (const Path& path : group.paths()) EXPECT_EQ(path.transport, GetParam());
    });
  }
}

TEST_P(EveryLine, AllRanksAndAllRunsGetTheSameBits) {
  constexpr unsigned kSize = 3;
  std::array<std::vector<std::vector<float>>, 2 * kSize> results;
  for (unsigned run = 0; run < 2; ++run) {
    run_ranks(fresh_group(kSize, GetParam()), [&](Group& group) {
      std::mt19937 dice(group.rank());
      for (const Algorithm algorithm : collective::algorithms_of(Collective::all_reduce)) {
        auto& numbers = results.at(run * kSize + group.rank()).emplace_back(20'011);
        for (float& number : numbers)
          number = std::ldexp(1.0F * dice(), -static_cast<int>(dice() % 24));
        // They arrive in another order in each run.
        std::this_thread::sleep_for(2ms * (run == 0 ? group.rank() : kSize - group.rank()));
        group
            .all_reduce(numbers, numbers, Scalar::float32, Reduction::sum, {.algorithm = algorithm})
            .wait();
      }
    });
  }
  for (const auto& each : results) EXPECT_TRUE(each == results[0]);
}

TEST_P(EveryLine, AllToAllTakesCountsForEachPair) {
  run_ranks(fresh_group(3, GetParam()), [](Group& group) {
    const auto count = [](unsigned from, unsigned to) { return (from * 2 + to) % 4 * 30'001; };
    std::vector<std::uint64_t> sends;
    std::vector<std::uint64_t> receives;
    std::vector<std::int32_t> input;
    std::vector<std::int32_t> wanted;
    for (unsigned other = 0; other < 3; ++other) {
      input.insert(input.end(), sends.emplace_back(count(group.rank(), other)),
                   10 * group.rank() + other);
      wanted.insert(wanted.end(), receives.emplace_back(count(other, group.rank())),
                    10 * other + group.rank());
    }
    std::vector<std::int32_t> output(wanted.size());
    group.all_to_all(input, sends, output, receives, Scalar::int32).wait();
    EXPECT_TRUE(output == wanted);
  });
}

TEST_P(EveryLine, SendsCrossEachOtherAndCollectives) {
  run_ranks(fresh_group(3, GetParam()), [](Group& group) {
    const unsigned rank = group.rank();
    std::deque<std::vector<std::byte>> sent;
    std::deque<std::pair<std::vector<std::byte>, std::vector<std::byte>>> received;
    std::vector<Call> calls;
    for (const std::size_t size : {1'200'001, 0, 9}) {
      for (const unsigned to : {(rank + 1) % 3, (rank + 2) % 3})
        calls.push_back(
            group.send(sent.emplace_back(random_bytes(size, 3 * rank + to)), Scalar::uint8, to));
    }
    group.barrier().wait();
    for (const std::size_t size : {1'200'001, 0, 9}) {
      for (const unsigned from : {(rank + 1) % 3, (rank + 2) % 3}) {
        auto& pair = received.emplace_back(std::vector<std::byte>(size),
                                           random_bytes(size, 3 * from + rank));
        calls.push_back(group.receive(pair.first, Scalar::uint8, from));
      }
    }
    for (const Call& call : calls) call.wait();
    for (const auto& [got, wanted] : received) EXPECT_TRUE(got == wanted);
  });
}

TEST_P(EveryLine, CallsFinishInOrderThoughNobodyWaits) {
  run_ranks(fresh_group(2, GetParam()), [](Group& group) {
    std::deque<Case> cases;
    std::vector<Call> calls;
    for (unsigned turn = 0; turn < 40; ++turn) {
      // One rank is late now and then, so that the other goes to sleep.
      if (turn % 8 == 4 * group.rank()) std::this_thread::sleep_for(20ms);
      cases.emplace_back(Collective::all_reduce, turn * turn * 20, 0, false, group.rank(), 2);
      calls.push_back(cases.back().start(group, {.background = turn % 3 == 0}));
    }
    const Notifier notifier;
    calls.back().notify(notifier, 1);
    pollfd wait{notifier.fd(), POLLIN, 0};
    ASSERT_EQ(poll(&wait, 1, 60'000), 1);
    for (const Call& call : calls) EXPECT_TRUE(call.ready());
    for (const Case& each : cases) EXPECT_TRUE(each.is_right());
  });
}

TEST_P(EveryLine, ARankMayLeaveAsSoonAsItsCallHasFinished) {
  for (unsigned turn = 0; turn < (GetParam() == Transport::rdma ? 2 : 12); ++turn) {
    run_ranks(fresh_group(3, GetParam()), [&](Group& group) {
      const Case buffers(Collective::broadcast, 30'000, turn % 3, true, group.rank(), 3);
      buffers.start(group, {.algorithm = Algorithm::ring}).wait();
      EXPECT_TRUE(buffers.is_right());
    });
  }
}

TEST(Calls, StayUnderTlsIfAsked) {
  GroupOptions options = fresh_group(3, Transport::tcp);
  options.tls_data = true;
  EXPECT_ERROR(invalid_argument, "tls-data needs a key", join(as_rank(options, 0)));
  options.secret_file = ::testing::TempDir() + options.name;
  std::ofstream(*options.secret_file) << std::string(40, 's');
  run_ranks(options, [](Group& group) {
    for (const std::uint64_t count : {3, 300'001}) {
      const Case buffers(Collective::all_reduce, count, 0, true, group.rank(), 3);
      buffers.start(group).wait();
      EXPECT_TRUE(buffers.is_right());
    }
  });
  std::remove(options.secret_file->c_str());
}

TEST(Calls, WithWrongArgumentsSayWhyAndStartNothing) {
  run_ranks(fresh_group(2), [](Group& group) {
    std::array<std::int32_t, 8> numbers{};
    std::array<std::int32_t, 8> others{};
    const auto first = [&](std::size_t count) { return std::span(others).first(count); };
    constexpr Scalar kInt = Scalar::int32;
    constexpr Reduction kSum = Reduction::sum;
    if (group.rank() == 0) {
      EXPECT_ERROR(invalid_argument,
                   "cannot all_reduce: the output has 7 elements, and rank 0 of 2 needs 8",
                   group.all_reduce(numbers, first(7), kInt, kSum));
      EXPECT_ERROR(invalid_argument, "no whole number of int64",
                   group.broadcast(first(3), Scalar::int64, 0));
      EXPECT_ERROR(invalid_argument, "no rank 2 in a group of 2",
                   group.broadcast(numbers, kInt, 2));
      EXPECT_ERROR(invalid_argument, "rank 0 is this one", group.send(numbers, kInt, 0));
      EXPECT_ERROR(invalid_argument, "input has 3 elements",
                   group.all_gather(first(3), numbers, kInt));
      EXPECT_ERROR(invalid_argument, "needs 6", group.gather(first(3), numbers, kInt, 0));
      EXPECT_ERROR(invalid_argument, "overlap",
                   group.all_reduce(first(4), std::span(others).subspan(1, 4), kInt, kSum));
      EXPECT_ERROR(invalid_argument, "overlap",
                   group.all_gather(std::span(others).last(4), others, kInt));
      EXPECT_ERROR(invalid_argument, "null pointer", group.broadcast({nullptr, 4}, kInt, 0));
      EXPECT_ERROR(invalid_argument, "farspan::Scalar", group.broadcast(numbers, Scalar{99}, 0));
      EXPECT_ERROR(invalid_argument, "farspan::Reduction",
                   group.all_reduce(numbers, others, kInt, {}));
      const std::array<std::uint64_t, 2> even{4, 4};
      const std::array<std::uint64_t, 2> wrapping{UINT64_MAX, 9};
      EXPECT_ERROR(invalid_argument, "counts add up",
                   group.all_to_all(numbers, wrapping, others, even, kInt));
      EXPECT_ERROR(invalid_argument, "1 counts for 2 ranks",
                   group.all_to_all(numbers, even, others, std::span(even).first(1), kInt));
      EXPECT_ERROR(unsupported,
                   "cannot broadcast: it has no algorithm pat; use one of auto, direct, ring",
                   group.broadcast(numbers, kInt, 0, {.algorithm = Algorithm::pat}));
    }
    numbers.fill(3);
    group.all_reduce(numbers, numbers, kInt, kSum).wait();
    EXPECT_EQ(numbers[7], 6);
    EXPECT_EQ(group.part(7, 1), (Range{4, 3}));
    group.close();
    EXPECT_ERROR(invalid_argument, "has been closed", group.barrier().wait());
  });
}

TEST(Calls, ThatAreDroppedUnfinishedBreakTheGroupAndLeaveTheirBuffers) {
  std::latch has_dropped(1);
  run_ranks(fresh_group(3), [&](Group& group) {
    if (group.rank() == 1) {
      std::vector<float> numbers(1000);
      (void)group.all_reduce(numbers, numbers, Scalar::float32, Reduction::sum);
      has_dropped.count_down();
    }
    has_dropped.wait();
    std::vector<float> numbers(1000);
    EXPECT_ERROR(cancelled, "rank 1 has cancelled its collective 1, all_reduce(1000 float32, sum)",
                 group.all_reduce(numbers, numbers, Scalar::float32, Reduction::sum).wait());
  });
}

}  // namespace
}  // namespace farspan::test
