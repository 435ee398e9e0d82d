#include <fstream>
#include <latch>
#include <thread>

#include "base/launcher.hpp"
#include "collective/fixture.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

void expect_working(Group group) {
  const Case buffers(Collective::all_gather, 50, 0, false, group.rank(), group.size());
  buffers.start(group).wait();
  EXPECT_TRUE(buffers.is_right());
}

/// A loopback port, and its listener, which keeps others from taking it until it is reset.
std::pair<std::string, Descriptor> take_port() {
  Descriptor listener = transport::listen_on(transport::resolve({"127.0.0.1", 0}, 1s)[0]);
  std::string address = transport::bound_address(listener.get()).numeric().text();
  return {std::move(address), std::move(listener)};
}

TEST(Joining, ThroughAPoolAgainAndAgainLeavesNothingThere) {
  const Cluster cluster(1);
  const GroupOptions options = fresh_group(3);
  // As a rank 0 that was killed would have left it.
  connect(cluster.url())
      .create("farspan.group." + options.name, 256)
      .write(0, invite().substr(0, 30))
      .wait();
  on_threads(3, [&](unsigned rank) {
    Pool pool = connect(cluster.url());
    for (int turn = 0; turn < 3; ++turn) expect_working(pool.join(as_rank(options, rank)));
  });
  EXPECT_TRUE(connect(cluster.url()).list().empty());
  EXPECT_ERROR(invalid_argument, "has a name", connect(cluster.url()).join({.rank = 0, .size = 1}));
}

TEST(Joining, ByAddressOrInvitationInAnyOrder) {
  GroupOptions by_address = fresh_group(3, Transport::tcp);
  by_address.address = take_port().first;
  GroupOptions invited = fresh_group(3);
  invited.invitation = invite();
  on_threads(3, [&](unsigned rank) {
    std::this_thread::sleep_for(rank == 0 ? 100ms : 0ms);
    for (const GroupOptions& options : {by_address, by_address, invited})
      expect_working(join(as_rank(options, rank)));
  });
  EXPECT_ERROR(unavailable, "rank 0 cannot be reached", join(as_rank(invited, 1)));
  invited.invitation.erase(20, 1);
  EXPECT_ERROR(invalid_argument, "not one that `invite` made", join(as_rank(invited, 1)));
}

TEST(Joining, WithADuplicateRankOrDifferingSizesFailsOnEveryRank) {
  const Cluster cluster(1);
  using Claims = std::array<std::pair<unsigned, unsigned>, 3>;
  for (const auto& [claims, text] :
       {std::pair{Claims{{{0, 3}, {1, 3}, {1, 3}}}, "rank 1 is taken twice: by process"},
        {Claims{{{0, 3}, {0, 3}, {2, 3}}}, "rank 0 is taken twice"},
        {Claims{{{0, 3}, {1, 2}, {2, 3}}}, "disagree on the group's size: rank 0"}}) {
    for (const bool in_pool : {false, true}) {
      const GroupOptions options = fresh_group(3);
      on_threads(3, [&, claims = claims, text = text](unsigned index) {
        GroupOptions own = options;
        std::tie(own.rank, own.size) = claims.at(index);
        // The last comes when the others know already.
        std::this_thread::sleep_for(index == 2 ? 200ms : 0ms);
        EXPECT_ERROR(mismatch, text, in_pool ? connect(cluster.url()).join(own) : join(own));
      });
    }
  }
}

TEST(Joining, AsARankThatALiveGroupHasFailsOnEveryRank) {
  const GroupOptions options = fresh_group(2);
  std::latch is_formed(2);
  std::latch has_tried(1);
  on_threads(3, [&](unsigned index) {
    if (index == 2) {
      is_formed.wait();
      EXPECT_ERROR(mismatch, "rank 1 is taken twice", join(as_rank(options, 1)));
      return has_tried.count_down();
    }
    Group group = join(as_rank(options, index));
    is_formed.count_down();
    has_tried.wait();
    EXPECT_ERROR(mismatch, "rank 1 is taken twice", group.barrier().wait());
  });
}

TEST(Joining, NamesTheRanksThatHaveNotComeByTheDeadline) {
  GroupOptions options = fresh_group(6);
  on_threads(3, [&](unsigned index) {
    GroupOptions own = as_rank(options, 2 * index);
    own.timeout = index == 1 ? 1s : 3s;
    EXPECT_ERROR(timed_out, "ranks 1, 3, 5 have not come within 1 s", join(own));
  });
  options.timeout = 200ms;
  EXPECT_ERROR(timed_out, "rank 0 is not to be found on this machine", join(as_rank(options, 1)));
}

TEST(Joining, CanBeTriedAgainAfterATimeoutOrAStop) {
  for (const bool stops : {false, true}) {
    const GroupOptions options = fresh_group(3);
    std::latch has_failed(2);
    on_threads(3, [&](unsigned rank) {
      GroupOptions first = as_rank(options, rank);
      std::stop_source stopper;
      if (rank == 1 && !stops) first.timeout = 1s;
      if (rank == 1) first.stop = stopper.get_token();
      const std::jthread later([&] {
        std::this_thread::sleep_for(500ms);
        if (stops) stopper.request_stop();
      });
      if (rank != 2) {
        EXPECT_TRUE(throws(stops ? ErrorCode::cancelled : ErrorCode::timed_out,
                           stops ? "rank 1 has stopped waiting" : "rank 2 has not come",
                           [&] { (void)join(first); }));
      }
      rank == 2 ? has_failed.wait() : has_failed.count_down();
      expect_working(join(as_rank(options, rank)));
    });
  }
}

TEST(Joining, KeepsOutWhoeverLacksTheSecret) {
  GroupOptions options = fresh_group(2);
  options.timeout = 1s;
  const std::string path = ::testing::TempDir() + options.name;
  std::ofstream(path) << std::string(40, 's');
  on_threads(2, [&](unsigned rank) {
    GroupOptions own = as_rank(options, rank);
    if (rank == 0) own.secret_file = path;
    own.timeout = rank == 0 ? 2s : 1s;
    EXPECT_ERROR(timed_out, rank == 0 ? "rank 1 has not come" : "another token or secret",
                 join(own));
  });
  std::remove(path.c_str());
}

TEST(Joining, WithBadSettingsSaysWhy) {
  EXPECT_ERROR(invalid_argument, "torchrun, mpirun or srun", join());
  EXPECT_ERROR(invalid_argument, "or neither", join({.rank = 0}));
  EXPECT_ERROR(invalid_argument, "no rank 2 in a group of 2", join({.rank = 2, .size = 2}));
  EXPECT_ERROR(invalid_argument, "1 to 65536 ranks, not 0", join({.rank = 0, .size = 0}));
  EXPECT_ERROR(invalid_argument, "need a way to meet", join({.rank = 0, .size = 2}));
  EXPECT_ERROR(invalid_argument, "DPDK only reaches",
               join({.rank = 0, .size = 1, .transport = Transport::dpdk}));
  EXPECT_ERROR(unsupported, "RDMA cannot be used",
               join({.rank = 0, .size = 1, .transport = Transport::rdma, .rdma_devices = "off"}));
  EXPECT_ERROR(invalid_argument, "one address with no port",
               join({.rank = 0, .size = 2, .name = "x", .host = "127.0.0.1:80"}));
  const auto [address, listener] = take_port();
  EXPECT_ERROR(busy, "rank 0 cannot wait at " + address,
               join({.rank = 0, .size = 2, .timeout = 200ms, .address = address}));

  const GroupOptions options = fresh_group(2);
  on_threads(2, [&](unsigned rank) {
    GroupOptions own = as_rank(options, rank);
    own.transport = rank == 0 ? Transport::shm : Transport::tcp;
    EXPECT_ERROR(mismatch, "disagree on the transport", join(own));
  });
}

TEST(Launchers, SlurmsFirstHostIsFound) {
  EXPECT_EQ(first_slurm_host("gpu[03-05,09],cpu1"), "gpu03");
  EXPECT_EQ(first_slurm_host("a-1,b[2-3]"), "a-1");
  EXPECT_EQ(first_slurm_host("rack[1,2]-node[007]-ib"), "rack1-node007-ib");
  EXPECT_EQ(first_slurm_host("cut[1"), "cut1");
}

}  // namespace
}  // namespace farspan::test
