// Jobs that hang, with a process for each rank.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <thread>

#include "nccl/fixture.hpp"
#include "nccl/host.hpp"
#include "support/cluster.hpp"

namespace farspan::test {
namespace {

using namespace std::chrono_literals;

class Hang : public PluginTest {
 protected:
  Hang() { set("FARSPAN_NCCL_PATIENCE", "200ms"); }
  ~Hang() override { kill_all(); }

  /// Returns once every rank has been through `body`. The processes then stay, doing nothing.
  void start(int ranks, const std::function<void(int rank)>& body) {
    for (int rank = 0; rank < ranks; ++rank) {
      std::array<int, 2> ends{};
      ASSERT_EQ(pipe(ends.data()), 0);
      const pid_t pid = fork();
      ASSERT_GE(pid, 0);
      if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body(rank);
        if (HasFailure() || ::write(ends[1], "!", 1) != 1) _exit(1);
        while (true) pause();
      }
      pids.push_back(pid);
      close(ends[1]);
      char done = 0;
      EXPECT_EQ(read(ends[0], &done, 1), 1) << "rank " << rank << " failed";
      close(ends[0]);
    }
  }

  void kill_rank(int rank) {
    kill(pids.at(rank), SIGKILL);
    waitpid(std::exchange(pids[rank], 0), nullptr, 0);
  }

  void kill_all() {
    for (int rank = 0; rank < std::ssize(pids); ++rank) {
      if (pids[rank] != 0) kill_rank(rank);
    }
    pids.clear();
  }

  /// Asks the doctor until it has a problem of this code that says all of these.
  void expect_problem(const std::string& code, const std::vector<std::string>& phrases) {
    const auto is_there = [&] {
      report = doctor();
      return std::count(report.problems.begin(), report.problems.end(), code) > 0 &&
             std::all_of(phrases.begin(), phrases.end(), [&](const std::string& phrase) {
               return report.findings[code].find(phrase) != std::string::npos;
             });
    };
    EXPECT_TRUE(eventually(is_there)) << report.text;
    EXPECT_EQ(report.status, 1);
  }

  static void outlast_patience() { std::this_thread::sleep_for(500ms); }

  std::vector<pid_t> pids;
  Report report;
};

class HangOnEveryVersion : public Hang, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, HangOnEveryVersion, ::testing::Range(1, 7),
                         ::testing::PrintToStringParamName());

TEST_P(HangOnEveryVersion, TheRankThatNeverMadeTheCallIsNamedAlsoAfterAllAreKilled) {
  start(3, [](int rank) {
    ProfilerHost host(GetParam(), 1, rank, 3);
    host.call({});
    if (rank != 1) host.call({reduce_scatter, 64, 9}, Reach::running);
  });
  const std::vector<std::string> phrases{
      "No call from rank 1 has come for collective 2",
      "ranks 0,2 made collective 2, ReduceScatter of 64 ncclBfloat16; rank 1 made only 1",
      "Rank 1 is process " + std::to_string(pids.at(1))};
  expect_problem("missing-call", phrases);
  kill_all();
  expect_problem("missing-call", phrases);
  EXPECT_EQ(report.problems.size(), 1U);
}

TEST_F(Hang, ARankThatIsKilledInACallIsNamed) {
  start(3, [](int rank) { ProfilerHost(3, 1, rank, 3).call({}, Reach::running); });
  kill_rank(2);
  expect_problem("stuck-call", {"collective 1 does not finish on ranks 0-2", "Rank 2 is process",
                                "which died or was stopped"});
}

TEST_F(Hang, ARankThatIsKilledBetweenCallsIsNamed) {
  start(2, [](int rank) {
    ProfilerHost host(4, 1, rank, 2);
    for (int call = rank; call < 3; ++call)
      host.call({}, call < 2 || rank == 1 ? Reach::finished : Reach::running);
  });
  kill_rank(1);
  expect_problem("missing-call", {"rank 1 has come for collective 3", "which died or was stopped"});
}

TEST_F(Hang, AShortWaitIsOnlyARemark) {
  set("FARSPAN_NCCL_PATIENCE", "");
  start(2, [](int rank) {
    ProfilerHost host(6, 1, rank, 2);
    if (rank == 0) host.call({}, Reach::called);
  });
  kill_all();
  report = doctor();
  EXPECT_EQ(report.status, 0);
  EXPECT_THAT(report.findings["call-pending"],
              AllOf(HasSubstr("No call from rank 1 has come for collective 1"),
                    HasSubstr("until nothing has moved for 60 s")));
}

TEST_F(Hang, AJobThatRestsIsHealthy) {
  start(2, [](int rank) {
    ProfilerHost host(6, 1, rank, 2);
    host.call({});
    // NCCL shows no kernel for some calls, and a graph may never be replayed.
    host.call({broadcast}, Reach::called);
    host.capture({rank == 0 ? send : recv, 1, 7, 1 - rank});
    // A small message has gone before its receiver asks for it.
    if (rank == 0) ProfilerHost(6, 2, rank, 2).call({send, 1, 7, 1});
    if (rank == 1) ProfilerHost(6, 2, rank, 2);
  });
  outlast_patience();
  report = doctor();
  EXPECT_EQ(report.status, 0) << report.text;
  EXPECT_THAT(report.findings["call-pending"], HasSubstr("No rank is known to wait for it"));
}

TEST_F(Hang, ARankThatIsBusyInAnotherCommunicatorIsNotLate) {
  set("FARSPAN_NCCL_PATIENCE", "1s");
  start(2, [](int rank) {
    ProfilerHost host(6, 1, rank, 2);
    if (rank == 0) return host.call({}, Reach::running);
    std::thread([] {
      for (ProfilerHost other(6, 2, 0, 1);; std::this_thread::sleep_for(10ms)) other.call({});
    }).detach();
  });
  std::this_thread::sleep_for(1300ms);
  report = doctor();
  EXPECT_EQ(report.status, 0) << report.text;
  kill(pids.at(1), SIGSTOP);
  expect_problem("missing-call", {"No call from rank 1"});
}

TEST_F(Hang, CommunicatorsUsedInOppositeOrders) {
  start(2, [](int rank) {
    std::array hosts{ProfilerHost(6, 0xA, rank, 2), ProfilerHost(6, 0xB, rank, 2)};
    hosts.at(rank).call({}, Reach::running);
    hosts.at(1 - rank).call({}, Reach::launched);
  });
  expect_problem("stuck-call", {"The GPU of rank 1 has not started its side of collective 1",
                                "which is in collective 1, AllReduce of 1024 ncclFloat32, of "
                                "communicator 0xb"});
}

TEST_F(Hang, TheCauseComesBeforeItsConsequence) {
  start(3, [](int rank) {
    // Rank 0 waits for rank 1, which waits in another communicator for rank 2.
    if (rank == 0) return ProfilerHost(6, 0xA, 0, 2).call({}, Reach::running);
    ProfilerHost second(6, 0xB, rank - 1, 2);
    if (rank == 2) return;
    const ProfilerHost first(6, 0xA, 1, 2);
    second.call({}, Reach::running);
  });
  expect_problem("missing-call", {"In communicator 0xa", "In communicator 0xb"});
  EXPECT_LT(report.text.find("In communicator 0xb"), report.text.find("In communicator 0xa"));
}

TEST_F(Hang, SendsThatWaitForEachOtherOrForNobody) {
  start(4, [](int rank) {
    ProfilerHost host(5, 1, rank, 4);
    if (rank == 2) return host.call({send, 8, 7, 3}, Reach::running);
    if (rank == 3) return host.call({recv, 8, 7, 0}, Reach::called);
    host.call({send, 8, 7, 1 - rank}, Reach::running);
    host.call({recv, 8, 7, 1 - rank}, Reach::launched);
  });
  expect_problem("stuck-call", {"The GPU of rank 1 has not started its side of Send 1 to rank 1"});
  expect_problem("unmatched-send-recv", {"No Recv on rank 3 matches rank 2's Send 1 to rank 3",
                                         "rank 3 called 0 Sends and 1 Recv that NCCL has not"});
}

TEST_F(Hang, ARankWithNoFileIsNamedWhenTheOthersWait) {
  start(2, [](int rank) { ProfilerHost(4, 1, rank, 3).call({}, Reach::running); });
  expect_problem("missing-rank", {"There is no file from rank 2, and the others wait in a call"});
  EXPECT_EQ(report.problems.size(), 1U);
}

TEST_F(Hang, EarlierRunsInTheFolderAreLeftOut) {
  // The second has the id of the last, as under NCCL_COMM_ID, and one rank more.
  for (const int id : {7, 1}) {
    start(3,
          [&](int rank) { ProfilerHost(6, id, rank, 3).call({rank == 0 ? reduce : all_reduce}); });
  }
  EXPECT_EQ(doctor().status, 1);
  kill_all();
  outlast_patience();
  start(2, [](int rank) { ProfilerHost(6, 1, rank, 2).call({all_gather}); });
  report = doctor();
  EXPECT_EQ(report.status, 0) << report.text;
  EXPECT_THAT(report.findings["earlier-run"], AllOf(HasSubstr("6 files"), HasSubstr("diverged")));
  EXPECT_THAT(report.findings["call-summary"], HasSubstr("2 calls in 2 files from 2 processes"));
}

}  // namespace
}  // namespace farspan::test
