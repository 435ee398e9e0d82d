#include "collective/schedule.hpp"

#include <tuple>
#include <utility>

#include "collective/signature.hpp"
#include "collective/trees.hpp"

namespace farspan::collective {
namespace {

constexpr Place kInput{Place::Kind::input};
constexpr Place kOutput{Place::Kind::output};
constexpr Place kSums{Place::Kind::sums};
constexpr Place kShares{Place::Kind::shares};
constexpr Place kWord{Place::Kind::word};
constexpr Place at_rank(unsigned rank) { return {Place::Kind::peer, rank}; }

/// The one before it is for dividing the inputs.
constexpr unsigned kFirstRound = 1;

class Scheduler {
 public:
  Scheduler(const Seating& seating, const Shape& shape, unsigned rank)
      : seating_(seating), shape_(shape), rank_(rank), size_(seating.size()) {}

  Schedule build() && {
    switch (shape_.collective) {
      case Collective::all_to_all: exchange(); break;
      case Collective::gather:
      case Collective::scatter: deal(); break;
      case Collective::send:
      case Collective::receive: pair(); break;
      case Collective::barrier: call_roll(kFirstRound); break;
      default:
        const bool is_at_once =
            shape_.collective == Collective::all_reduce && shape_.algorithm == Algorithm::direct;
        is_at_once ? reduce_at_once() : follow_trees();
    }
    // With a root, the data alone does not bring word from every rank to every other.
    if (has_root(shape_.collective)) call_roll(kFirstRound);
    const auto order = [](const Step& step) {
      return std::tuple(step.round, !step.to.is_peer(), step.is_word(), step.part);
    };
    std::stable_sort(made_.steps.begin(), made_.steps.end(),
                     [&](const Step& a, const Step& b) { return order(a) < order(b); });
    return std::move(made_);
  }

 private:
  Step& add(unsigned round, unsigned part, Place from, Place to, Place with = {}) {
    return made_.steps.emplace_back(Step{round, part, from, to, with});
  }

  /// Where this rank's own contribution is, from `round` on.
  Place contribution(unsigned round, unsigned part) {
    if (shape_.divides != Shape::Divides::inputs) return kInput;
    add(round - 1, part, kInput, kShares).divides = true;
    return kShares;
  }

  /// `sum` has all contributions.
  void conclude(unsigned round, unsigned part, Place sum) {
    const bool divides = shape_.divides == Shape::Divides::sum;
    if (divides || sum.kind != kOutput.kind) add(round, part, sum, kOutput).divides = divides;
  }

  void follow_trees() {
    const Forest forest(seating_, shape_.collective, shape_.algorithm, shape_.root);
    const bool gathers = reduces(shape_.collective);
    const bool spreads = !gathers || shape_.collective == Collective::all_reduce;
    const unsigned rounds = std::max(forest.rounds(), 1U) * (gathers && spreads ? 2 : 1);
    made_.parts = forest.parts();
    made_.is_pipeline = has_root(shape_.collective) || shape_.algorithm == Algorithm::tree;
    // Where every rank has a part, all are busy in each round, and a second slice only fills gaps.
    if (!made_.is_pipeline) made_.stride = (rounds + 1) / 2;
    for (unsigned part = 0; part < forest.parts(); ++part) {
      const Branch branch = forest.branch(part, rank_);
      if (gathers) flow_in(part, branch, spreads || !branch.parent ? kOutput : kSums);
      if (spreads) flow_out(part, branch, kFirstRound + rounds - 1);
    }
  }

  void flow_in(unsigned part, const Branch& branch, Place room) {
    const Edge first =
        branch.children.empty() ? branch.parent.value_or(Edge{}) : branch.children[0];
    unsigned round = kFirstRound + first.round;
    Place sum = contribution(round, part);
    for (const Edge& child : branch.children)
      add(round = kFirstRound + child.round, part, at_rank(child.peer), room,
          std::exchange(sum, room));
    if (!branch.parent) return conclude(round, part, sum);
    add(kFirstRound + branch.parent->round, part, sum, at_rank(branch.parent->peer));
  }

  void flow_out(unsigned part, const Branch& branch, unsigned last_round) {
    Place source = kOutput;
    if (branch.parent) {
      add(last_round - branch.parent->round, part, at_rank(branch.parent->peer), kOutput);
    } else if (shape_.collective == Collective::all_gather) {
      add(last_round, part, source = kInput, kOutput);
    }
    for (const Edge& child : branch.children)
      add(last_round - child.round, part, source, at_rank(child.peer));
  }

  /// Everyone sends everything to everyone, and all add it up in the order of the ranks.
  void reduce_at_once() {
    const Place own = contribution(kFirstRound, 0);
    for (unsigned step = 1; step < size_; ++step)
      add(kFirstRound, 0, own, at_rank((rank_ + step) % size_));
    // The first two commute, which spares those ranks a copy.
    Place sum = rank_ < 2 ? own : Place{};
    for (unsigned other = 0; other < size_; ++other) {
      if (other == rank_ && rank_ < 2) continue;
      const bool is_last = other + 1 == size_ || size_ == 2;
      const Place room = is_last ? kOutput : kSums;
      add(kFirstRound, 0, other == rank_ ? own : at_rank(other), room, std::exchange(sum, room));
    }
    conclude(kFirstRound, 0, sum);
  }

  void exchange() {
    made_.parts = size_;
    add(kFirstRound, rank_, kInput, kOutput);
    for (unsigned other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      add(kFirstRound, other, kInput, at_rank(other));
      add(kFirstRound, other, at_rank(other), kOutput);
    }
    // Only the receiver sees counts that differ, and all must hear of it.
    if (shape_.has_counts) call_roll(kFirstRound + 1);
  }

  void deal() {
    made_.parts = size_;
    const auto pass = [&](unsigned part, unsigned peer, bool sends) {
      add(kFirstRound, part, sends ? kInput : at_rank(peer), sends ? at_rank(peer) : kOutput);
    };
    const bool gathers = shape_.collective == Collective::gather;
    if (rank_ != shape_.root) return pass(rank_, shape_.root, gathers);
    add(kFirstRound, rank_, kInput, kOutput);
    for (unsigned other = 0; other < size_; ++other) {
      if (other != rank_) pass(other, other, !gathers);
    }
  }

  void pair() {
    const Place other = at_rank(shape_.root);
    const bool sends = shape_.collective == Collective::send;
    add(kFirstRound, 0, sends ? kInput : kWord, other);
    add(kFirstRound, 0, other, sends ? kWord : kOutput);
  }

  /// Each round doubles the number of ranks that each has word of.
  void call_roll(unsigned round) {
    const unsigned own = seating_.position_of(rank_);
    for (unsigned distance = 1; distance < size_; distance *= 2, ++round) {
      add(round, 0, kWord, at_rank(seating_.rank_at((own + distance) % size_))).awaits_all =
          shape_.has_counts && distance == 1;
      add(round, 0, at_rank(seating_.rank_at((own + size_ - distance) % size_)), kWord);
    }
  }

  const Seating& seating_;
  const Shape& shape_;
  const unsigned rank_;
  const unsigned size_;
  Schedule made_;
};

}  // namespace

Schedule make_schedule(const Seating& seating, const Shape& shape, unsigned rank) {
  return Scheduler(seating, shape, rank).build();
}

}  // namespace farspan::collective
