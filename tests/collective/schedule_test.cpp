#include <set>

#include "collective/checker.hpp"
#include "collective/fixture.hpp"
#include "collective/signature.hpp"

namespace farspan::test {
namespace {

using collective::Forest;
using collective::Seating;
using collective::Shape;

class EverySchedule : public ::testing::TestWithParam<std::pair<Collective, Algorithm>> {};

INSTANTIATE_TEST_SUITE_P(, EverySchedule, ::testing::ValuesIn(every_algorithm()),
                         [](const auto& each) {
                           return std::string(to_string(each.param.first)) + "_" +
                                  std::string(to_string(each.param.second));
                         });

TEST_P(EverySchedule, IsRightFor1To64Ranks) {
  const auto [kind, algorithm] = GetParam();
  for (unsigned size = 1; size <= 64; ++size) {
    const std::array seatings{make_seating(size, size, size), make_seating(size, 8, 4),
                              make_seating(size, 5, 2, true)};
    // Each size meets each seating, each way of dividing, and both in place and out of it.
    for (unsigned turn = 0; turn < 3; ++turn) {
      const auto divides =
          static_cast<Shape::Divides>(collective::reduces(kind) ? (turn + size) % 3 : 0);
      for (unsigned root = 0; root < (collective::has_root(kind) ? size : 1);
           root += size <= 16 ? 1 : 7) {
        const Shape shape{kind, algorithm, root, divides,
                          kind == Collective::all_to_all && turn == 1};
        ASSERT_EQ(check_schedules(seatings.at(turn), shape, (turn + size + root) % 2 == 0), "")
            << size << " ranks, seating " << turn << ", root " << root;
      }
    }
  }
}

TEST_P(EverySchedule, IsRightFor1024Ranks) {
  const auto [kind, algorithm] = GetParam();
  const Shape shape{kind, algorithm, collective::has_root(kind) ? 613U : 0};
  EXPECT_EQ(check_schedules(make_seating(1024, 8, 4), shape, false), "");
}

TEST(Checker, FindsFaultsThatArePutIn) {
  using collective::Place;
  using collective::Schedule;
  using collective::Step;
  const Seating seating = make_seating(6, 6, 6);
  const auto fault = [&](const Shape& shape, void (*tamper)(Schedule&)) {
    return check_schedules(seating, shape, false, tamper);
  };
  const Shape ring{Collective::all_reduce, Algorithm::ring};
  EXPECT_THAT(fault(ring, [](Schedule& own) { own.steps.erase(own.steps.begin()); }),
              ::testing::HasSubstr("nothing is sent"));
  EXPECT_THAT(fault(ring, [](Schedule& own) { own.steps[1].with = {}; }),
              ::testing::HasSubstr("wrong at the end"));
  EXPECT_THAT(fault(ring, [](Schedule& own) { own.steps[0].part = own.steps[1].part; }),
              ::testing::HasSubstr("unlike things"));
  // The same terms in another order.
  EXPECT_THAT(fault({Collective::all_reduce, Algorithm::direct},
                    [](Schedule& own) { std::swap(own.steps.back().from, own.steps[5].from); }),
              ::testing::HasSubstr("wrong at the end"));
  // Word that is passed on before it has come.
  EXPECT_THAT(fault({Collective::barrier},
                    [](Schedule& own) {
                      for (Step& step : own.steps) step.part = step.round % 2;
                    }),
              ::testing::HasSubstr("lacks word"));
}

TEST(Hierarchical, CrossesEachBoundaryOnceForEachPart) {
  for (const Seating& seating : {make_seating(32, 8, 4), make_seating(23, 7, 3, true)}) {
    const Forest forest(seating, Collective::all_reduce, Algorithm::hierarchical, 0);
    ASSERT_EQ(seating.levels().size(), 2U);
    std::vector<unsigned> sent_abroad(seating.size());
    for (unsigned part = 0; part < forest.parts(); ++part) {
      unsigned between_hosts = 0;
      unsigned between_sockets = 0;
      for (unsigned rank = 0; rank < seating.size(); ++rank) {
        const auto parent = forest.branch(part, rank).parent;
        if (!parent || seating.are_neighbours(rank, parent->peer)) continue;
        ++between_sockets;
        if (seating.card(rank).machine == seating.card(parent->peer).machine) continue;
        ++between_hosts;
        ++sent_abroad[rank];
      }
      // One fewer than there are, which is the least that connects them.
      EXPECT_EQ(between_hosts, seating.levels()[0].size() - 2);
      EXPECT_EQ(between_sockets, seating.levels()[1].size() - 2);
    }
    EXPECT_GT(*std::min_element(sent_abroad.begin(), sent_abroad.end()), 0U)
        << "a rank's NIC is idle";
  }
}

TEST(DoubleBinaryTree, HasNoRankForkInBothTrees) {
  for (unsigned size = 2; size <= 64; ++size) {
    const Seating seating = make_seating(size, size, size);
    for (const Collective kind : {Collective::all_reduce, Collective::broadcast}) {
      const Forest forest(seating, kind, Algorithm::tree, size / 3);
      for (unsigned rank = 0; rank < size; ++rank)
        EXPECT_LE(forest.branch(0, rank).children.size() + forest.branch(1, rank).children.size(),
                  2U);
    }
  }
}

TEST(Pat, GathersInLogarithmicRoundsFromFarToNear) {
  constexpr unsigned kSize = 13;
  constexpr unsigned kRank = 5;
  const auto schedule = collective::make_schedule(make_seating(kSize, 1, 1),
                                                  {Collective::all_gather, Algorithm::pat}, kRank);
  std::set<std::tuple<unsigned, unsigned, unsigned>> sent;
  std::set<std::tuple<unsigned, unsigned, unsigned>> wanted;
  for (const collective::Step& step : schedule.steps) {
    if (step.to.is_peer()) sent.emplace(step.round, step.to.peer, step.part);
  }
  for (unsigned round = 1, distance = 8; distance != 0; ++round, distance /= 2) {
    for (unsigned ahead = 0; ahead + distance < kSize; ahead += 2 * distance)
      wanted.emplace(round, (kRank + kSize - distance) % kSize, (kRank + ahead) % kSize);
  }
  EXPECT_EQ(sent, wanted);
}

}  // namespace
}  // namespace farspan::test
