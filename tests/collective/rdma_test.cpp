// These need the guest's Soft-RoCE, and exist only there.

#include <sched.h>
#include <unistd.h>

#include <barrier>

#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

/// Drops every packet that leaves either end of the first rail.
class CutRail {
 public:
  CutRail() { shape("add", "netem loss 100%"); }
  CutRail(const CutRail&) = delete;
  CutRail& operator=(const CutRail&) = delete;
  ~CutRail() { shape("delete", ""); }

 private:
  static void shape(const std::string& verb, const std::string& discipline) {
    const std::string script =
        "for end in client0 node0; do tc qdisc " + verb + " dev $end root " + discipline + "; done";
    EXPECT_EQ(Process({"/bin/sh", "-ec", script}).wait(), 0);
  }
};

class RdmaLines : public EveryLine {
 protected:
  /// Ranks with different host names count as being on different machines.
  static Group join_apart(GroupOptions options, unsigned rank) {
    EXPECT_EQ(unshare(CLONE_NEWUTS), 0);
    EXPECT_EQ(sethostname(rank == 0 ? "a" : "b", 1), 0);
    options.rdma_devices = rank == 0 ? "client0" : "node0";
    return join(as_rank(options, rank));
  }
};

INSTANTIATE_TEST_SUITE_P(, RdmaLines,
                         ::testing::ValuesIn(std::vector(node_rdma_devices() ? 1 : 0,
                                                         Transport::rdma)),
                         [](const auto& /*each*/) { return "rdma"; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RdmaLines);

TEST_P(RdmaLines, AutoTakesThemIfPacketsGetThroughAndSaysWhyNot) {
  for (const bool is_cut : {false, true}) {
    std::optional<CutRail> cut;
    if (is_cut) cut.emplace();
    const GroupOptions options = fresh_group(2);
    on_threads(2, [&](unsigned rank) {
      Group group = join_apart(options, rank);
      const Case buffers(Collective::all_reduce, 20'000, 0, true, rank, 2);
      buffers.start(group).wait();
      EXPECT_TRUE(buffers.is_right());
      const Path path = group.paths().at(0);
      EXPECT_EQ(path.transport, is_cut ? Transport::tcp : Transport::rdma);
      EXPECT_THAT(path.reason, ::testing::HasSubstr(is_cut ? "client0 reports" : "both have RDMA"));
    });
  }
}

TEST_P(RdmaLines, ThatAreAskedForOrInUseFailOnEveryRankWhenCut) {
  for (const bool is_in_use : {false, true}) {
    std::optional<CutRail> cut;
    std::barrier meeting(2);
    const GroupOptions options = fresh_group(2, GetParam());
    on_threads(2, [&](unsigned rank) {
      Group group = join_apart(options, rank);
      if (is_in_use) group.barrier().wait();
      meeting.arrive_and_wait();
      if (rank == 0) cut.emplace();
      meeting.arrive_and_wait();
      EXPECT_TRUE(throws(is_in_use ? ErrorCode::unavailable : ErrorCode::unsupported,
                         "reports: transport retry counter exceeded",
                         [&] { group.barrier().wait(); }));
    });
  }
}

}  // namespace
}  // namespace farspan::test
