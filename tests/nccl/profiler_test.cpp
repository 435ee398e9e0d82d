// The profiler and its files, with all ranks in this process.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "nccl/fixture.hpp"
#include "nccl/host.hpp"

namespace farspan::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Calls = std::vector<NcclCall>;

class Profiler : public PluginTest {
 protected:
  /// Each rank makes its calls, and then destroys the communicator.
  static void run(int version, const std::vector<Calls>& ranks, std::uint64_t id = 0xABC) {
    std::vector<ProfilerHost> hosts;
    hosts.reserve(ranks.size());
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      hosts.emplace_back(version, id, rank, ranks.size());
      for (const NcclCall& call : ranks[rank]) hosts.back().call(call);
    }
    for (ProfilerHost& host : hosts) host.finalize();
  }
};

class EveryProfiler : public Profiler, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, EveryProfiler, ::testing::Range(1, 7),
                         ::testing::PrintToStringParamName());

TEST_P(EveryProfiler, AFinishedJobIsHealthy) {
  // The same bytes in another type, and a root where there is none, make no difference.
  run(GetParam(), {{{}, {all_gather, 8, 7}, {broadcast, 4, 9, 1}, {send, 2, 4, 1}, {send, 1, 7, 0}},
                   {{.other = 1}, {recv, 16, 1, 0}, {all_gather, 32, 1}, {broadcast, 4, 9, 1}}});
  run(GetParam(), {{{reduce_scatter}}, {{reduce_scatter}}}, 0xDEF);
  Report report = doctor();
  EXPECT_EQ(report.status, 0) << report.text;
  EXPECT_EQ(report.findings.size(), 1U) << report.text;
  EXPECT_THAT(report.findings["call-summary"],
              AllOf(HasSubstr("2 communicators"),
                    HasSubstr("11 calls in 4 files from 1 process, of which 4 closed")));
  for (const auto& file : call_files()) EXPECT_LT(file_size(file), 1024U);
}

TEST_P(EveryProfiler, AnotherFunctionCountTypeOrRootIsNamed) {
  const NcclCall usual{reduce, 5'000'000'000, 7, 2};
  const std::vector<std::pair<NcclCall, std::string>> cases{
      {{reduce_scatter, usual.count}, "ReduceScatter of 5000000000 ncclFloat32"},
      {{reduce, 9, 7, 2}, "Reduce of 9 ncclFloat32 with root 2"},
      {{reduce, usual.count, 2, 2}, "Reduce of 5000000000 ncclInt32 with root 2"},
      {{reduce, usual.count, 7, 1}, "Reduce of 5000000000 ncclFloat32 with root 1"}};
  for (const auto& [odd, words] : cases) {
    remove_all(calls);
    run(GetParam(), {{{}, usual, {}}, {{}, odd, usual}, {{}, usual, {}}});
    Report report = doctor();
    EXPECT_EQ(report.status, 1);
    EXPECT_THAT(report.problems, ElementsAre("call-mismatch"));
    EXPECT_THAT(report.findings["call-mismatch"],
                AllOf(HasSubstr("At collective 2, rank 1 diverged from the others"),
                      HasSubstr(GetParam() < 4 ? "communicator 0xabc," : "0xabc (world),"),
                      HasSubstr("ranks 0,2 called Reduce of 5000000000 ncclFloat32 with root 2; "
                                "rank 1 called " +
                                words)));
  }
}

TEST_P(EveryProfiler, SendsAndReceivesAreMatchedInOrder) {
  run(GetParam(), {{{send, 8, 7, 2}, {send, 8, 7, 1}, {send, 8, 7, 2}},
                   {{recv, 8, 7, 0}, {recv, 3, 4, 2}},
                   {{recv, 8, 7, 0}, {recv, 8, 6, 0}}});
  Report report = doctor();
  EXPECT_THAT(report.problems, ElementsAre("unmatched-send-recv", "unmatched-send-recv"));
  EXPECT_THAT(report.findings["unmatched-send-recv"],
              AllOf(HasSubstr("rank 0 made Send 2 to rank 2, of 8 ncclFloat32; rank 2 made Recv 2 "
                              "from rank 0, of 8 ncclFloat16"),
                    HasSubstr("No Send on rank 2 matches rank 1's Recv 1 from rank 2")));
}

TEST_P(EveryProfiler, AFolderThatCannotBeMadeCostsOnlyAWarning) {
  write("file", "");
  set("FARSPAN_NCCL_CALLS", results / "file" / "calls");
  take_nccl_log();
  ::testing::internal::CaptureStderr();
  run(GetParam(), {{{}, {}}});
  const std::string printed = ::testing::internal::GetCapturedStderr();
  const std::string warning = GetParam() < 4 ? printed : take_nccl_log();
  EXPECT_THAT(warning, HasSubstr("Not a directory; this rank's calls are not recorded"));
  EXPECT_EQ(std::count(warning.begin(), warning.end(), '\n'), 1);
}

TEST_F(Profiler, BadSettingsAreNamed) {
  for (const std::string name : {"FARSPAN_NCCL_HISTORY", "FARSPAN_NCCL_PATIENCE"}) {
    for (const char* value : {"lots", "0", "-5"}) {
      set(name, value);
      EXPECT_EQ(ProfilerHost(6, 1, 0, 2).mask, 0);
      EXPECT_THAT(take_nccl_log(), HasSubstr("WARN farspan profiler: " + name + ": "));
    }
    set(name, "");
  }
}

TEST_F(Profiler, ALimitOnFileSizeDoesNotKillTheJob) {
  rlimit former{};
  getrlimit(RLIMIT_FSIZE, &former);
  const rlimit small{4096, former.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  run(6, {{{}}});
  setrlimit(RLIMIT_FSIZE, &former);
  EXPECT_THAT(take_nccl_log(), HasSubstr("File too large"));
  EXPECT_THAT(call_files(), IsEmpty());
}

TEST_F(Profiler, OnlyTheLatestCallsAreKept) {
  set("FARSPAN_NCCL_HISTORY", "16");
  Calls odd(1000);
  odd[990].count = 3;
  run(6, {Calls(1000), odd});
  for (const auto& file : call_files()) EXPECT_LT(file_size(file), 1024U);
  EXPECT_THAT(doctor().findings["call-mismatch"],
              HasSubstr("At collective 991, ranks 0-1 diverged from each other"));
}

TEST_F(Profiler, ARankIsSeenToLagWhenItsCollectivesAreOverwritten) {
  set("FARSPAN_NCCL_HISTORY", "16");
  Calls behind(40, {recv, 1, 7, 0});
  Calls ahead(40, {send, 1, 7, 1});
  behind.insert(behind.begin(), NcclCall{});
  ahead.insert(ahead.begin(), NcclCall{});
  ahead.emplace_back();
  run(6, {ahead, behind});
  Report report = doctor();
  EXPECT_THAT(report.problems, ElementsAre("missing-call"));
  EXPECT_THAT(report.findings["missing-call"],
              AllOf(HasSubstr("No call from rank 1 has come for collective 2"),
                    HasSubstr("which destroyed or aborted the communicator")));
}

TEST_F(Profiler, ReplaysOfAGraphAreCountedApartFromCalls) {
  const NcclCall inner{all_gather, 8};
  for (const int replays : {2, 1}) {
    remove_all(calls);
    std::array hosts{ProfilerHost(5, 1, 0, 2), ProfilerHost(5, 1, 1, 2)};
    const std::array graphs{hosts[0].capture(inner), hosts[1].capture(inner)};
    // A replay is seen when the GPU gets to it, so before or after a later call.
    hosts[0].call({});
    for (int i = 0; i < 2; ++i) hosts[0].replay(inner, graphs[0]);
    for (int i = 0; i < replays; ++i) hosts[1].replay(inner, graphs[1]);
    hosts[1].call({});
    for (ProfilerHost& host : hosts) host.finalize();
    EXPECT_EQ(doctor().status, replays == 2 ? 0 : 1);
  }
  EXPECT_THAT(doctor().text, HasSubstr("No call from rank 1 has come for replayed collective 2"));
}

TEST_F(Profiler, AForkedChildLeavesTheFileAloneAndLateEventsAreDropped) {
  ProfilerHost host(6, 1, 0, 1);
  host.call({}, Reach::running);
  const pid_t child = fork();
  if (child == 0) {
    host.call({});
    host.finalize();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  for (int i = 0; i < 500; ++i) host.call({});
  EXPECT_THAT(doctor().text, HasSubstr("501 calls in 1 file from 1 process, of which 0 closed"));
  host.finalize();
  host.finish_kernels();
  host.call({});
  EXPECT_THAT(doctor().text, HasSubstr("501 calls in 1 file from 1 process, of which 1 closed"));
}

TEST_F(Profiler, AJobThatIsUnderWayIsHealthyWheneverItIsRead) {
  set("FARSPAN_NCCL_HISTORY", "256");
  std::array hosts{ProfilerHost(6, 1, 0, 2), ProfilerHost(6, 1, 1, 2)};
  std::atomic<bool> goes_on = true;
  const auto work = [&](int rank) {
    for (std::size_t step = 1; goes_on; ++step) {
      hosts[rank].call({.count = step});
      hosts[rank].call({rank == 0 ? send : recv, step, 7, 1 - rank});
    }
  };
  std::array threads{std::thread(work, 0), std::thread(work, 1)};
  for (int look = 0; look < 10; ++look) {
    const Report report = doctor();
    EXPECT_EQ(report.status, 0) << report.text;
  }
  goes_on = false;
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Profiler, CommunicatorsWithOneIdAreNotMixedUp) {
  ProfilerHost(1, 1, 0, 2).call({});
  ProfilerHost(1, 1, 1, 2).call({reduce});
  ProfilerHost(1, 1, 0, 2).call({reduce});
  Report report = doctor();
  EXPECT_EQ(report.status, 0);
  EXPECT_THAT(report.findings["need-more"], HasSubstr("have the same id"));
}

TEST_F(Profiler, TheDoctorTakesFilesAndCopiesOfThem) {
  run(6, {{{}}, {{reduce}}, {{}}});
  const auto files = call_files();
  Report report =
      doctor("- <" + files[0].string() + ' ' + files[1].string() + ' ' + files[1].string());
  EXPECT_THAT(report.problems, ElementsAre("call-mismatch"));
  EXPECT_THAT(report.findings["missing-rank"], HasSubstr("no file from rank 2"));
  EXPECT_THAT(report.findings["call-summary"], HasSubstr("in 2 files"));
  EXPECT_THAT(doctor(folder).findings["call-summary"], HasSubstr("in 3 files"));
}

TEST_F(Profiler, BrokenFilesAreRefusedWithTheCause) {
  run(6, {Calls(3)});
  const std::filesystem::path file = call_files().at(0);
  const std::string whole = contents_of(file);
  const auto flipped = [&](std::size_t at) {
    std::string bytes = whole;
    bytes.at(at) ^= 2;
    return bytes;
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "cut off within its header"},
      {whole.substr(0, 100), "cut off within its header"},
      {whole.substr(0, whole.size() - 1), "cut off at 367 of 368 bytes"},
      {flipped(1), "does not begin as a call log does"},
      {flipped(8), "format version 3, and this farspan reads 1"},
      {flipped(48), "header is damaged"},
      {flipped(whole.size() - 64), "record 2 of this call log is damaged"}};
  for (const auto& [bytes, cause] : cases) {
    std::ofstream(file) << bytes;
    const Report report = doctor();
    EXPECT_EQ(report.status, 2) << cause;
    EXPECT_THAT(report.text, AllOf(HasSubstr(file.filename().string()), HasSubstr(cause)));
  }
  EXPECT_THAT(doctor(results).text, HasSubstr("this folder has no *.calls files"));
}

}  // namespace
}  // namespace farspan::test
