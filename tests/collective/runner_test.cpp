// The real runner, with ranks taking turns at random, on lines that hold one small message each.

#include "collective/runner.hpp"

#include <deque>
#include <map>
#include <random>

#include "collective/checker.hpp"
#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

using transport::Envelope;
using Letter = std::optional<std::pair<Envelope, std::vector<std::byte>>>;

class NarrowLine final : public transport::Line {
 public:
  NarrowLine(Letter& out, Letter& in, std::mt19937& dice) : out_(out), in_(in), dice_(dice) {}

  bool send(const Envelope& envelope, const std::byte* payload) override {
    if (out_ || dice_() % 3 == 0) return false;
    out_.emplace(envelope, std::vector(payload, payload + envelope.bytes)).second.emplace_back();
    return true;
  }
  const Envelope* peek() override { return in_ && dice_() % 3 != 0 ? &in_->first : nullptr; }
  const std::byte* receive(std::byte* /*target*/) override { return in_->second.data(); }
  void pop() override { in_.reset(); }
  bool flush() override { return true; }
  void arm() override {}

 private:
  Letter& out_;
  Letter& in_;
  std::mt19937& dice_;
};

struct Wiring {
  std::mt19937 dice;
  std::map<std::pair<unsigned, unsigned>, Letter> letters{};
};

struct SimulatedRank final : collective::Runner::Lines {
  SimulatedRank(Wiring& own_wiring, const collective::Seating& seating, unsigned own_rank,
                Case own_case, Algorithm algorithm)
      : wiring(own_wiring),
        rank(own_rank),
        buffers(std::move(own_case)),
        order({buffers.collective, buffers.input, buffers.output, Scalar::uint64,
               collective::reduces(buffers.collective) ? buffers.reduction : Reduction{},
               buffers.root},
              rank, seating.size()),
        runner(*this, seating.size(), 16) {
    order.call.algorithm = algorithm;
    program.emplace(make_schedule(seating, order.shape(), rank));
    order.cut_into(program->schedule.parts);
    runner.load(*program);
    runner.start(order, false);
  }

  transport::Line* line_to(unsigned peer) override {
    return &lines.emplace_back(wiring.letters[{rank, peer}], wiring.letters[{peer, rank}],
                               wiring.dice);
  }

  Wiring& wiring;
  const unsigned rank;
  Case buffers;
  collective::Order order;
  std::optional<collective::Program> program;
  std::deque<NarrowLine> lines;
  collective::Runner runner;
};

TEST(Runner, NeitherDeadlocksNorOverwritesInAnyOrderOfEvents) {
  for (const auto& [kind, algorithm] : every_algorithm()) {
    for (unsigned seed = 0; seed < 24; ++seed) {
      const unsigned size = 1 + seed % 12;
      SCOPED_TRACE(std::string(to_string(algorithm)) + ", seed " + std::to_string(seed));
      const collective::Seating seating = make_seating(size, 5, 2, seed % 5 == 0);
      Wiring wiring{std::mt19937(seed)};
      const std::uint64_t count = wiring.dice() % (24 * size);
      const unsigned root = collective::has_root(kind) ? wiring.dice() % size : 0;
      const Reduction reduction = seed % 3 == 0 ? Reduction::average : Reduction::sum;
      std::deque<SimulatedRank> ranks;
      for (unsigned rank = 0; rank < size; ++rank) {
        const bool in_place = (seed + (kind == Collective::all_to_all ? 0 : rank)) % 2 == 0;
        ranks.emplace_back(wiring, seating, rank,
                           Case(kind, count, root, in_place, rank, size, reduction), algorithm);
      }
      // One rank is slow, so that the others get as far ahead as they may.
      for (unsigned idle = 0; idle < 1500; ++idle) {
        const unsigned rank = wiring.dice() % size;
        if ((rank != seed % size || wiring.dice() % 4 == 0) && !ranks[rank].runner.is_done() &&
            ranks[rank].runner.advance())
          idle = 0;
      }
      for (const SimulatedRank& rank : ranks) {
        ASSERT_TRUE(rank.runner.is_done()) << to_string(kind) << " is stuck";
        ASSERT_TRUE(rank.buffers.is_right());
      }
    }
  }
}

}  // namespace
}  // namespace farspan::test
