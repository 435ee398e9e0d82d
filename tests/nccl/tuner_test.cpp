#include "nccl/fixture.hpp"
#include "nccl/host.hpp"

namespace farspan::test {
namespace {

constexpr std::size_t kSmall = 1024;
constexpr std::size_t kLarge = 1 << 20;
/// The cheapest of TunerHost::costs.
constexpr const char* kOwn = "Ring/Simple";

std::string flat_table(double time, const TableOptions& options = {}) {
  return nccl_table({{kSmall, time}, {kLarge, time}}, options);
}

std::string set_by_environment(const std::string& name, const std::string& value) {
  return "gpu-0:400:400 [0] NCCL INFO " + name + " set by environment to " + value + '\n';
}

class Tuner : public PluginTest {
 protected:
  Tuner() { take_nccl_log(); }

  static std::string pick() { return TunerHost(6, 4, 2).pick(all_reduce, kSmall); }
};

class EveryTuner : public Tuner, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, EveryTuner, ::testing::Range(2, 7), ::testing::PrintToStringParamName());

TEST_P(EveryTuner, PicksTheFastestWithinTheMeasuredSizes) {
  write("default.txt", nccl_table({{kSmall, 30}, {kLarge, 100}}));
  write("tree-ll.txt", nccl_table({{kSmall, 10}, {kLarge, 400}}));
  write("tree-simple.txt", nccl_table({{kSmall, 40}, {kLarge, 50}, {4 * kLarge, 60}}));
  TunerHost host(GetParam(), 4, 2);
  ASSERT_EQ(host.status, 0);
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Tree/LL");
  EXPECT_EQ(host.pick(all_reduce, 5000), "Tree/LL");
  EXPECT_EQ(host.pick(all_reduce, kLarge / 2), "Tree/Simple");
  EXPECT_EQ(host.pick(all_reduce, kLarge), "Tree/Simple");
  for (const std::size_t bytes : {std::size_t{0}, kSmall - 1, kLarge + 1, SIZE_MAX})
    EXPECT_EQ(host.pick(all_reduce, bytes), kOwn) << bytes;
  EXPECT_EQ(host.pick(all_reduce, kSmall, 2), kOwn);
  EXPECT_THAT(take_nccl_log(),
              AllOf(HasSubstr("INFO farspan tuner: 3 of 3 runs are of 4 ranks on 2 nodes"),
                    HasSubstr("all_reduce of 1024 bytes: chose Tree/LL, which takes 10.0 us where "
                              "NCCL's choice takes 30.0"),
                    HasSubstr("of 1023 bytes: left to NCCL, since no run covers this size"),
                    HasSubstr("one of many in a group"), Not(HasSubstr("WARN"))));
  host.pick(all_reduce, kSmall);
  EXPECT_EQ(take_nccl_log(), "");
}

TEST_P(EveryTuner, MatchesTheCollectiveRanksAndNodes) {
  const std::vector<std::string> names{"broadcast", "reduce", "all_gather", "reduce_scatter",
                                       "all_reduce"};
  for (std::size_t number = 0; number < names.size(); ++number) {
    // Each is faster at a size of its own, which is that of the whole array.
    const auto table = [&](double time) {
      return nccl_table({{kSmall << number, time}}, {.collective = names[number]});
    };
    write(names[number] + ".txt", table(30));
    write(names[number] + ".ring.ll.txt", table(10));
  }
  TunerHost host(GetParam(), 4, 2);
  for (int number = 0; number < 15; ++number) {
    for (int size = 0; size < 5; ++size)
      EXPECT_EQ(host.pick(number, kSmall << size), number == size ? "Ring/LL" : kOwn);
  }
  EXPECT_EQ(TunerHost(GetParam(), 4, 1).pick(broadcast, kSmall), kOwn);
  EXPECT_EQ(TunerHost(GetParam(), 2, 2).pick(broadcast, kSmall), kOwn);
  EXPECT_THAT(take_nccl_log(), HasSubstr("0 of 10 runs are of 2 ranks on 2 nodes; every choice"));
}

TEST_P(EveryTuner, NeverPicksWhatIsUnavailable) {
  write("default", flat_table(30, {.hosts = 1}));
  write("nvls-simple", flat_table(5, {.hosts = 1}));
  write("ring-ll", flat_table(20, {.hosts = 1}));
  TunerHost host(GetParam(), 4, 1);
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Ring/LL");
  host.costs["NVLS/Simple"] = 70;
  EXPECT_EQ(host.pick(all_reduce, kSmall), "NVLS/Simple");
  set("NCCL_PROTO", "Simple");
  host.costs = {{kOwn, 10}};
  EXPECT_EQ(host.pick(all_reduce, kSmall), kOwn);
  EXPECT_THAT(take_nccl_log(), HasSubstr("what NCCL does not offer here"));
}

TEST_P(EveryTuner, PicksLl128OnlyWhereNcclShowsThatItIsSafe) {
  write("default", flat_table(30));
  write("Tree_LL128", flat_table(5));
  EXPECT_EQ(TunerHost(GetParam(), 4, 2).pick(all_reduce, kSmall),
            GetParam() == 2 ? kOwn : "Tree/LL128");
}

TEST_P(EveryTuner, ARankThatCannotReadTheResultsFails) {
  EXPECT_EQ(TunerHost(GetParam(), 4, 2).status, 5);
  EXPECT_THAT(take_nccl_log(), AllOf(HasSubstr("WARN"), HasSubstr("this folder has no files")));
  write("default", flat_table(30));
  set("FARSPAN_NCCL_RESULTS", results.string() + "," + (folder / "%s-gone").string());
  EXPECT_EQ(TunerHost(GetParam(), 4, 2).status, 5);
  EXPECT_THAT(take_nccl_log(), HasSubstr("%s-gone: cannot open it: No such file"));
}

TEST_P(EveryTuner, WithoutTheSettingItWarnsAndLeavesNcclAlone) {
  set("FARSPAN_NCCL_RESULTS", "");
  TunerHost host(GetParam(), 4, 2);
  EXPECT_EQ(host.status, 0);
  EXPECT_EQ(host.pick(all_reduce, kSmall), kOwn);
  EXPECT_THAT(take_nccl_log(), HasSubstr("WARN farspan tuner: FARSPAN_NCCL_RESULTS is not set"));
}

TEST_F(Tuner, LeavesNcclAloneWithinNoise) {
  write("default", nccl_table({{kSmall, 100}, {kLarge, 100}}));
  write("tree-ll", nccl_table({{kSmall, 96}, {kLarge, 94}}));
  TunerHost host(6, 4, 2);
  EXPECT_EQ(host.pick(all_reduce, kSmall), kOwn);
  EXPECT_THAT(take_nccl_log(), HasSubstr("no run is clearly faster"));
  EXPECT_EQ(host.pick(all_reduce, kLarge), "Tree/LL");
}

TEST_F(Tuner, OneLuckyRunDoesNotWin) {
  write("default", flat_table(100));
  write("tree-ll", flat_table(110) + flat_table(50) + flat_table(105));
  EXPECT_EQ(pick(), kOwn);
}

TEST_F(Tuner, WithoutADefaultRunItNeedsOneOfWhatNcclWouldPick) {
  write("tree", flat_table(10));
  write("ring", flat_table(20));
  TunerHost host(6, 4, 2);
  // The run left the protocol to NCCL, and so does the choice.
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Tree/LL128");
  host.costs["NVLSTree/Simple"] = 1;
  EXPECT_EQ(host.pick(all_reduce, kSmall), "NVLSTree/Simple");
  EXPECT_THAT(take_nccl_log(), HasSubstr("no run shows how fast NCCL's own choice is"));
}

TEST_F(Tuner, KeepsAwayFromWhatNcclShunsForItsPrecision) {
  write("default", flat_table(30));
  write("ring-simple", flat_table(10));
  TunerHost host(6, 4, 2);
  host.costs = {{"Tree/Simple", 50}, {"Ring/Simple", 60}};
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Ring/Simple");
  host.costs["Ring/Simple"] *= 1024;
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Tree/Simple");
}

TEST_F(Tuner, TheOutputTellsTheMethodOfEachRunBeforeTheNameDoes) {
  const auto at = [](std::size_t bytes, const std::string& log = "") {
    return nccl_table({{bytes, 10}}, {.log = log});
  };
  write("default", flat_table(30));
  write("ring-ll128", at(kSmall, set_by_environment("NCCL_PROTO", "ll") +
                                     set_by_environment("NCCL_ALGO", "TREE")));
  write("exported", "$ export NCCL_PROTO=LL\n" + at(2048) + "$ NCCL_ALGO=Tree all_reduce_perf\n" +
                        at(4096) + "$ unset NCCL_PROTO\n" + at(kLarge));
  write("pasted",
        "$ mpirun -x NCCL_ALGO=Tree -x NCCL_PROTO=\"Simple\" \\\n all_reduce_perf\n" + at(8192) +
            // This run fails before its first row, and its setting must not pass to the next.
            "$ NCCL_ALGO=Tree all_reduce_perf\n# nThread 1\n$ all_reduce_perf\n" + at(kLarge / 2));
  TunerHost host(6, 4, 2);
  EXPECT_EQ(host.pick(all_reduce, kSmall), "Tree/LL");
  EXPECT_EQ(host.pick(all_reduce, 2048), "Ring/LL");
  EXPECT_EQ(host.pick(all_reduce, 4096), "Tree/LL");
  EXPECT_EQ(host.pick(all_reduce, 8192), "Tree/Simple");
  EXPECT_EQ(host.pick(all_reduce, kLarge / 2), kOwn);
  EXPECT_EQ(host.pick(all_reduce, kLarge), kOwn);
}

TEST_F(Tuner, MachinesThatShareNvlinkAreOneNode) {
  const TableOptions rack{.log = "gpu-0:4:4 [0] NCCL INFO comm 0x5 rank 0 nRanks 4 nNodes 1\n"};
  write("default", flat_table(30, rack));
  write("ring-ll", flat_table(10, rack));
  EXPECT_EQ(TunerHost(6, 4, 1).pick(all_reduce, kSmall), "Ring/LL");
  EXPECT_EQ(pick(), kOwn);
}

TEST_F(Tuner, RunsThatCannotBeTrustedAreIgnoredWithTheReason) {
  const std::string good = flat_table(10);
  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.rfind(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {flat_table(10, {.wrong = 2}), "it gave wrong values"},
      {changed("0 OK", "3 FAILED"), "it gave wrong values"},
      {flat_table(10, {.device = "[host] host"}), "it ran on host buffers"},
      {flat_table(10, {.collective = "sendrecv"}), "NCCL asks no tuner about sendrecv"},
      {good.substr(0, good.rfind("10.00")), "it failed or is cut off"},
      {changed("# Out", "gpu-0: Test NCCL failure\n#"), "it failed or is cut off"},
      {changed("Rank  2", "..."), "it does not list all of its ranks"},
      {changed("Group  0", "Group  1"), "its ranks were not of one communicator"},
      {flat_table(10, {.log = "NCCL INFO farspan tuner: 1 of 2\n"}), "with this tuner loaded"},
      {flat_table(10, {.log = set_by_environment("NCCL_ALGO", "^Ring")}), "NCCL_ALGO is \"^Ring\""},
      {flat_table(0), "it has no times"},
      {"Notes.\n", "it has no table"},
      {std::string(100, '\1'), "it is binary"},
      {"", "it is empty"}};
  write("default", flat_table(30));
  int number = 0;
  const auto pick_with = [&](const std::string& text) {
    // Under a new name, since a process reads its results once.
    const std::string name = std::to_string(++number) + "-tree-ll";
    write(name, text);
    set("FARSPAN_NCCL_RESULTS", (results / "default").string() + ", " + (results / name).string());
    return pick();
  };
  for (const auto& [text, reason] : cases) {
    EXPECT_EQ(pick_with(text), kOwn) << reason;
    EXPECT_THAT(take_nccl_log(),
                AllOf(HasSubstr("ignoring " + results.string()), HasSubstr(reason)));
  }
  EXPECT_EQ(pick_with(good), "Tree/LL");
}

TEST_F(Tuner, AProcessKeepsItsResultsAndTheDigestShowsWhenOthersDiffer) {
  const auto digest = [&](const std::string& paths) {
    set("FARSPAN_NCCL_RESULTS", paths);
    pick();
    const std::string log = take_nccl_log();
    return log.substr(log.find("digest "), 23);
  };
  write("a", flat_table(30));
  write("b-tree", flat_table(10));
  const std::string first = digest(results);
  EXPECT_EQ(digest((results / "b-tree").string() + "," + (results / "a").string()), first);
  write("b-tree", flat_table(11));
  EXPECT_EQ(digest(results), first);
  EXPECT_NE(digest(results / ""), first);
}

}  // namespace
}  // namespace farspan::test
