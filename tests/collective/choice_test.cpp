#include "collective/checker.hpp"
#include "collective/cost.hpp"
#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

Algorithm chosen(const collective::Seating& seating, Collective collective, std::uint64_t bytes) {
  return collective::CostModel(seating).choose(collective, bytes);
}

TEST(CostModel, TakesFewHopsForSmallCallsAndFewCrossingsForLargeOnes) {
  const collective::Seating server = make_seating(8, 8, 8);
  EXPECT_EQ(chosen(server, Collective::all_reduce, 8), Algorithm::direct);
  EXPECT_THAT(chosen(server, Collective::all_reduce, 64_MiB),
              ::testing::AnyOf(Algorithm::ring, Algorithm::pat));

  // A tree moves as many bytes here, but in more messages.
  EXPECT_EQ(chosen(make_seating(2, 1, 1), Collective::all_reduce, 64_MiB), Algorithm::ring);

  const collective::Seating cluster = make_seating(256, 1, 1);
  EXPECT_EQ(chosen(cluster, Collective::all_reduce, 8), Algorithm::tree);
  EXPECT_EQ(chosen(cluster, Collective::all_gather, 16_KiB), Algorithm::pat);
  EXPECT_EQ(chosen(cluster, Collective::broadcast, 1_MiB), Algorithm::tree);

  for (const unsigned mbit_per_s : {0, 25'000}) {
    const collective::Seating two_servers = make_seating(16, 8, 4, true, mbit_per_s);
    EXPECT_EQ(chosen(two_servers, Collective::all_reduce, 256_MiB), Algorithm::hierarchical);
    EXPECT_EQ(chosen(two_servers, Collective::reduce_scatter, 256_MiB), Algorithm::hierarchical);
  }
}

TEST(CostModel, SaysWhy) {
  using ::testing::HasSubstr;
  const collective::Seating seating = make_seating(16, 8, 8);
  const Choice choice = collective::CostModel(seating).explain(Collective::all_reduce, 64_MiB);
  EXPECT_THAT(choice.reason,
              HasSubstr("all_reduce of 64 MiB among 16 ranks takes hierarchical, for which"));
  ASSERT_EQ(choice.estimates.size(), 5U);
  EXPECT_EQ(choice.estimates[0].algorithm, choice.algorithm);
  // Half goes out to be added up, and the other half comes back.
  EXPECT_THAT(choice.estimates[0].basis, HasSubstr("boundary of a host: 64 MiB"));
  const auto ring =
      std::find_if(choice.estimates.begin(), choice.estimates.end(),
                   [](const auto& each) { return each.algorithm == Algorithm::ring; });
  EXPECT_THAT(ring->basis, HasSubstr("boundary of a host: 120 MiB"));
}

TEST(CostModel, FollowsThePlacesThatRanksGive) {
  const GroupOptions options = fresh_group(4);
  on_threads(4, [&](unsigned rank) {
    GroupOptions own = as_rank(options, rank);
    own.place = rank % 2 == 0 ? "host/nvlink0" : "host/nvlink1";
    Group group = join(own);
    const Choice choice = group.explain(Collective::all_reduce, 8_MiB);
    for (const Choice::Estimate& each : choice.estimates) {
      if (each.algorithm != Algorithm::hierarchical) continue;
      EXPECT_THAT(each.basis, ::testing::HasSubstr("domain within a host: 8 MiB"));
    }
    const Case buffers(Collective::all_reduce, 100'003, 0, true, rank, 4);
    buffers.start(group, {.algorithm = Algorithm::hierarchical}).wait();
    EXPECT_TRUE(buffers.is_right());
  });
}

}  // namespace
}  // namespace farspan::test
