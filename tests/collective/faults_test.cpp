// Ranks are processes here, and each makes its calls from its first thread.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kSlowdown = 4;
#else
const int kSlowdown = node_rdma_devices() ? 8 : 1;
#endif

struct Ending {
  std::atomic<bool> is_over;
  ErrorCode code;
  /// From a barrier just before.
  Duration took;
  std::array<char, 1000> text;
  std::array<char, 1000> next_text;
};

/// Returns once each rank has ended `body`, or is `victim`. Until then none closes the group.
class Job {
 public:
  Job(const GroupOptions& options, std::optional<unsigned> victim,
      const std::function<void(Group&)>& body)
      : endings_(static_cast<Ending*>(
            mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    for (unsigned rank = 0; rank < *options.size; ++rank) {
      if (pids_.emplace_back(fork()) == 0) run_child(as_rank(options, rank), endings_[rank], body);
      if (rank != victim) survivors.push_back(&endings_[rank]);
    }
    for (const Ending* ending : survivors)
      EXPECT_TRUE(eventually([&] { return ending->is_over.load(); }, 90s));
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
    munmap(endings_, kBytes);
  }

  [[nodiscard]] std::string name(unsigned rank) const {
    return "rank " + std::to_string(rank) + " (process " + std::to_string(pids_[rank]) + " on ";
  }

  void expect(ErrorCode code, const ::testing::Matcher<std::string>& text, Duration limit) const {
    for (const Ending* ending : survivors) {
      SCOPED_TRACE("rank " + std::to_string(ending - endings_));
      EXPECT_EQ(ending->code, code) << ending->text.data();
      EXPECT_THAT(ending->text.data(), text);
      EXPECT_THAT(ending->next_text.data(), AllOf(HasSubstr("the group is broken: "), text));
      EXPECT_LT(ending->took, limit * kSlowdown);
    }
  }

  std::vector<const Ending*> survivors;

 private:
  static constexpr std::size_t kBytes = 16 * sizeof(Ending);

  [[noreturn]] static void run_child(const GroupOptions& options, Ending& ending,
                                     const std::function<void(Group&)>& body) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto note = [](auto& room, const Error& error) {
      std::string_view(error.what()).copy(room.data(), room.size() - 1);
    };
    std::optional<Group> group;
    Clock::time_point start;
    try {
      group = join(options);
      start = Clock::now();
      group->barrier().wait();
      start = Clock::now();
      body(*group);
    } catch (const Error& error) {
      ending.took = Clock::now() - start;
      ending.code = error.code();
      note(ending.text, error);
      try {
        if (group) group->barrier().wait();
      } catch (const Error& next) {
        note(ending.next_text, next);
      }
    }
    ending.is_over = true;
    while (true) pause();
  }

  Ending* const endings_;
  std::vector<pid_t> pids_;
};

struct Disagreement {
  const char* name;
  /// Rank 2 is the odd one.
  std::function<Call(Group&, std::span<float>, bool is_odd)> call;
  const char* text;
};

constexpr Scalar kFloat = Scalar::float32;

const std::array<Disagreement, 11> kDisagreements{{
    {"operation",
     [](Group& group, std::span<float> data, bool is_odd) {
       return is_odd ? group.broadcast(data.first(8), kFloat, 0)
                     : group.all_reduce(data.first(8), data.first(8), kFloat, Reduction::sum);
     },
     "the ranks disagree on collective 2: ranks 0, 1, 3 called all_reduce(8 float32, sum); rank 2 "
     "called broadcast(8 float32, root 0)"},
    {"count, so much that the algorithms differ",
     [](Group& group, std::span<float> data, bool is_odd) {
       if (is_odd) data = data.first(1);
       return group.all_reduce(data, data, kFloat, Reduction::sum);
     },
     "ranks 0, 1, 3 called all_reduce(500000 float32, sum); rank 2 called all_reduce(1 float32, "
     "sum)"},
    {"a count of zero",
     [](Group& group, std::span<float> data, bool is_odd) {
       return group.broadcast(data.first(is_odd ? 0 : 2), kFloat, 0);
     },
     "ranks 0, 1, 3 called broadcast(2 float32, root 0); rank 2 called broadcast(0 float32, root "
     "0)"},
    {"type",
     [](Group& group, std::span<float> data, bool is_odd) {
       return group.gather(data.first(4), data.last(16), is_odd ? Scalar::int32 : kFloat, 1);
     },
     "ranks 0, 1, 3 called gather(4 float32, root 1); rank 2 called gather(4 int32, root 1)"},
    {"operator",
     [](Group& group, std::span<float> data, bool is_odd) {
       return group.reduce(data, data, kFloat, is_odd ? Reduction::max : Reduction::sum, 3);
     },
     "called reduce(500000 float32, sum, root 3); rank 2 called reduce(500000 float32, max, root "
     "3)"},
    {"root",
     [](Group& group, std::span<float> data, bool is_odd) {
       return group.broadcast(data.first(8), kFloat, is_odd ? 2 : 0);
     },
     "ranks 0, 1, 3 called broadcast(8 float32, root 0); rank 2 called broadcast(8 float32, root "
     "2)"},
    {"tag",
     [](Group& group, auto, bool is_odd) { return group.barrier({.tag = is_odd ? 5U : 4U}); },
     "ranks 0, 1, 3 called barrier(tag 4); rank 2 called barrier(tag 5)"},
    {"algorithm",
     [](Group& group, std::span<float> data, bool is_odd) {
       return group.broadcast(data.first(8), kFloat, 0,
                              {.algorithm = is_odd ? Algorithm::ring : Algorithm::tree});
     },
     "root 0, by tree); rank 2 called broadcast(8 float32, root 0, by ring)"},
    {"one pair's counts",
     [](Group& group, std::span<float> data, bool is_odd) {
       const std::array<std::uint64_t, 4> even{2, 2, 2, 2};
       const std::array<std::uint64_t, 4> uneven{2, 3, 2, 2};
       return group.all_to_all(data.first(8), even, data.last(is_odd ? 9 : 8),
                               is_odd ? uneven : even, kFloat);
     },
     "rank 2 finds that rank 1 sends it 2 elements where it expects 3"},
    {"a send's count",
     [](Group& group, std::span<float> data, bool is_odd) {
       if (is_odd) return group.send(data.first(5), kFloat, 1);
       return group.rank() == 1 ? group.receive(data.first(6), kFloat, 2) : group.barrier();
     },
     "rank 2 called send(5 float32, to rank 1); rank 1 called receive(6 float32, from rank 2)"},
    {"a send for a collective",
     [](Group& group, std::span<float> data, bool is_odd) {
       return is_odd ? group.send(data.first(5), kFloat, 1) : group.barrier();
     },
     "the ranks wait for each other: ranks 0, 1, 3 called barrier(); rank 2 called send(5 float32, "
     "to rank 1)"},
}};

TEST_P(EveryLine, EachMismatchEndsOnAllRanksWithinASecondAndSaysWhoCalledWhat) {
  for (std::size_t at = 0; at < kDisagreements.size();
       at += GetParam() == Transport::rdma ? 5 : 1) {
    const Disagreement& each = kDisagreements.at(at);
    SCOPED_TRACE(each.name);
    const Job job(fresh_group(4, GetParam()), {}, [&](Group& group) {
      std::vector<float> data(500'000);
      each.call(group, data, group.rank() == 2).wait();
    });
    job.expect(ErrorCode::mismatch, HasSubstr(each.text), 1s);
  }
}

void reduce_for_ever(Group& group, unsigned victim, int signal) {
  std::vector<float> data(300'000);
  for (unsigned turn = 0;; ++turn) {
    const Call call =
        group.all_reduce(data, data, kFloat, Reduction::sum, {.algorithm = Algorithm::ring});
    if (turn == 2 && group.rank() == victim) raise(signal);
    call.wait();
  }
}

TEST_P(EveryLine, AKilledRankIsNamedOnAllOthersLongBeforeTheDeadline) {
  for (const unsigned victim : {3, 0}) {
    const Job job(fresh_group(5, GetParam()), victim,
                  [&](Group& group) { reduce_for_ever(group, victim, SIGKILL); });
    job.expect(
        ErrorCode::unavailable,
        AllOf(HasSubstr(": " + job.name(victim)), HasSubstr("has died"), Not(HasSubstr("; rank"))),
        5s);
  }
}

TEST_P(EveryLine, EveryWaitEndsAndNamesAFrozenRank) {
  for (const unsigned victim : {3, 0}) {
    GroupOptions options = fresh_group(5, GetParam());
    options.timeout = 2s * kSlowdown;
    const Job job(options, victim, [&](Group& group) { reduce_for_ever(group, victim, SIGSTOP); });
    job.expect(ErrorCode::timed_out,
               AllOf(HasSubstr(job.name(victim)), HasSubstr("does not answer")), 2500ms);
  }
}

TEST(GroupFaults, ARankThatNeverMakesTheCallIsNamedByTheDeadline) {
  const Job job(fresh_group(4), 1, [](Group& group) {
    if (group.rank() != 1) group.barrier({.deadline = 1s * kSlowdown}).wait();
  });
  job.expect(ErrorCode::timed_out,
             AllOf(HasSubstr(job.name(1)), HasSubstr("has not made the call")), 1500ms);
}

TEST(GroupFaults, ARankThatDiesBeforeItHasALineIsNamed) {
  for (const unsigned victim : {3, 1}) {
    const Job job(fresh_group(4), victim, [&](Group& group) {
      std::array<float, 1> number{};
      if (group.rank() == victim) raise(SIGKILL);
      group.receive(number, kFloat, victim).wait();
    });
    job.expect(ErrorCode::unavailable, HasSubstr(job.name(victim)), 5s);
  }
}

TEST(GroupFaults, ARankThatHasLeftIsNamed) {
  for (const unsigned victim : {2, 0}) {
    const Job job(fresh_group(4), victim, [&](Group& group) {
      group.rank() == victim ? group.close() : group.barrier().wait();
    });
    job.expect(ErrorCode::unavailable, AllOf(HasSubstr(job.name(victim)), HasSubstr("has left")),
               5s);
  }
}

TEST(GroupFaults, AreNotSeenInRanksThatAreOnlySlowOrHaveFinished) {
  const Job job(fresh_group(4), 3, [](Group& group) {
    std::array<float, 1> number{};
    // A chain of waits that ends at a rank which is busy, and then two that outlast the others.
    if (group.rank() == 3) std::this_thread::sleep_for(700ms);
    if (group.rank() < 3) group.receive(number, kFloat, group.rank() + 1).wait();
    if (group.rank() > 0) group.send(number, kFloat, group.rank() - 1).wait();
    group.barrier().wait();
    if (group.rank() == 3) _exit(0);
    if (group.rank() == 0) return group.close();
    if (group.rank() == 1) std::this_thread::sleep_for(400ms);
    (group.rank() == 1 ? group.send(number, kFloat, 2) : group.receive(number, kFloat, 1)).wait();
  });
  for (const Ending* ending : job.survivors) EXPECT_STREQ(ending->text.data(), "");
}

TEST(GroupFaults, AreNotSeenInAWaitThatAnotherThreadWillEnd) {
  const Job job(fresh_group(2), {}, [](Group& group) {
    std::array<float, 2> numbers{};
    const std::jthread sender([&] {
      // Its first call may come after the wait has begun, if that has not yet stalled.
      std::this_thread::sleep_for(2ms);
      (void)group.barrier().wait_for(30s);
      std::this_thread::sleep_for(500ms);
      (void)group.send(std::span(numbers).first(1), kFloat, 1 - group.rank()).wait_for(30s);
    });
    group.receive(std::span(numbers).last(1), kFloat, 1 - group.rank()).wait();
  });
  for (const Ending* ending : job.survivors) EXPECT_STREQ(ending->text.data(), "");
}

TEST(GroupFaults, AreNotSeenInAnEarlyReceiveWhileOtherCallsFinish) {
  GroupOptions options = fresh_group(2);
  options.timeout = 1s * kSlowdown;
  const Job job(options, {}, [](Group& group) {
    std::array<float, 1> number{};
    Call call = group.rank() == 1 ? group.receive(number, kFloat, 0) : Call();
    for (int turn = 0; turn < 26 * kSlowdown; ++turn) {
      std::this_thread::sleep_for(50ms);
      group.barrier().wait();
    }
    if (group.rank() == 0) call = group.send(number, kFloat, 1);
    call.wait();
  });
  for (const Ending* ending : job.survivors) EXPECT_STREQ(ending->text.data(), "");
}

TEST(GroupFaults, ADeadRankIsNamedThoughItsNeighboursAreBusy) {
  const Job job(fresh_group(8), 3, [](Group& group) {
    if (group.rank() == 3) raise(SIGKILL);
    if (group.rank() == 0) group.barrier().wait();
  });
  const Ending& first = *job.survivors[0];
  EXPECT_EQ(first.code, ErrorCode::unavailable);
  EXPECT_THAT(first.text.data(), HasSubstr(job.name(3)));
}

}  // namespace
}  // namespace farspan::test
