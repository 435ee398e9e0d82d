#include "collective/trees.hpp"

#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "collective/signature.hpp"

namespace farspan::collective {
namespace {

constexpr unsigned lowest_bit(unsigned number) { return number & -number; }
constexpr unsigned round_of_bit(unsigned bit) { return std::countr_zero(bit); }

/// The index of the run that has `position`.
unsigned run_with(const Seating::Level& level, unsigned position) {
  return std::upper_bound(level.begin(), level.end(), position) - level.begin() - 1;
}

}  // namespace

std::span<const Algorithm> algorithms_of(Collective collective) {
  using enum Algorithm;
  static constexpr std::array kAll{direct, ring, tree, hierarchical, pat};
  static constexpr std::array kShared{direct, ring, pat, hierarchical};
  if (collective == Collective::all_reduce) return kAll;
  if (collective == Collective::reduce || collective == Collective::broadcast)
    return std::span(kAll).first(4);
  if (collective == Collective::all_gather || collective == Collective::reduce_scatter)
    return kShared;
  return collective == Collective::barrier ? std::span(kAll).last(1) : std::span(kAll).first(1);
}

Forest::Forest(const Seating& seating, Collective collective, Algorithm algorithm, unsigned root)
    : seating_(seating), size_(seating.size()), algorithm_(algorithm) {
  if (has_root(collective)) root_ = seating.position_of(root);
  parts_ = algorithm == Algorithm::tree ? 2 : root_ ? 1 : size_;
  if (algorithm != Algorithm::ring && algorithm != Algorithm::hierarchical) {
    rounds_ = algorithm == Algorithm::direct ? 1 : std::bit_width(size_ - 1);
    return;
  }
  if (algorithm == Algorithm::hierarchical) levels_ = seating.levels();
  Seating::Level& singles = levels_.emplace_back(size_ + 1);
  std::iota(singles.begin(), singles.end(), 0U);
  first_rounds_.resize(levels_.size());
  for (std::size_t at = levels_.size(); at-- > 0;) {
    const Seating::Level outer = at == 0 ? Seating::Level{0, size_} : levels_[at - 1];
    unsigned longest = 1;
    for (std::size_t run = 0; run + 1 < outer.size(); ++run)
      longest = std::max(longest,
                         run_with(levels_[at], outer[run + 1]) - run_with(levels_[at], outer[run]));
    first_rounds_[at] = std::exchange(rounds_, rounds_ + longest - 1);
  }
}

Branch Forest::branch(unsigned part, unsigned rank) const {
  const unsigned own = seating_.position_of(rank);
  const auto root = [&] { return root_ ? *root_ : seating_.position_of(part); };
  Branch branch = algorithm_ == Algorithm::tree     ? binary(part, own)
                  : algorithm_ == Algorithm::pat    ? binomial(root(), own)
                  : algorithm_ == Algorithm::direct ? star(root(), own)
                                                    : chains(root(), own);
  if (branch.parent) branch.parent->peer = seating_.rank_at(branch.parent->peer);
  for (Edge& child : branch.children) child.peer = seating_.rank_at(child.peer);
  return branch;
}

Branch Forest::star(unsigned root, unsigned own) const {
  if (own != root) return {Edge{root, 0}, {}};
  Branch branch;
  for (unsigned step = 1; step < size_; ++step)
    branch.children.push_back({(own + step) % size_, 0});
  return branch;
}

/// All parts that cross in round N go the same distance, 2 to the N, so a rank has one peer then.
Branch Forest::binomial(unsigned root, unsigned own) const {
  const unsigned behind = (root + size_ - own) % size_;
  const unsigned reach = behind == 0 ? size_ : lowest_bit(behind);
  Branch branch;
  if (behind != 0) branch.parent = {(own + reach) % size_, round_of_bit(reach)};
  for (unsigned bit = 1; bit < reach && behind + bit < size_; bit *= 2)
    branch.children.push_back({(own + size_ - bit) % size_, round_of_bit(bit)});
  return branch;
}

/// Odd numbers are leaves. The second tree numbers the ranks so that odd and even change places,
/// and then each rank passes on at most what it has to take in.
Branch Forest::binary(unsigned part, unsigned own) const {
  const unsigned root = root_.value_or(0);
  // A root that is given keeps its number. The rest are mirrored, or shifted if they are odd many.
  const unsigned kept = root_ ? 1 : 0;
  const unsigned moved = size_ - kept;
  const auto renumber = [&](unsigned number, unsigned shift) {
    if (part == 0 || number < kept) return number;
    return kept + (moved % 2 == 0 ? size_ - 1 - number : (number - kept + shift) % moved);
  };
  const auto edge = [&](unsigned other, unsigned lower) {
    return Edge{(renumber(other, 1) + root) % size_, round_of_bit(lowest_bit(lower))};
  };
  const unsigned number = renumber((own + size_ - root) % size_, moved - 1);
  const unsigned bit = number == 0 ? std::bit_ceil(size_) : lowest_bit(number);
  Branch branch;
  if (number != 0) {
    const unsigned above = (number ^ bit) | 2 * bit;
    branch.parent = edge(above < size_ ? above : number ^ bit, number);
  }
  unsigned reach = bit / 2;
  while (reach != 0 && number + reach >= size_) reach /= 2;
  if (reach != 0) branch.children.push_back(edge(number + reach, number + reach));
  if (number != 0 && bit > 1) branch.children.push_back(edge(number - bit / 2, number - bit / 2));
  return branch;
}

/// Within each run, the part passes once through each of its inner runs, and ends in the one with
/// the run's spokesman. So it crosses each boundary once. The spokesmen differ from part to part,
/// which spreads the traffic over all ranks and their NICs.
Branch Forest::chains(unsigned root, unsigned own) const {
  Branch branch;
  unsigned begin = 0;
  unsigned end = size_;
  unsigned spokesman = root;
  for (std::size_t at = 0; at < levels_.size(); ++at) {
    const Seating::Level& level = levels_[at];
    const unsigned first = run_with(level, begin);
    const unsigned count = run_with(level, end) - first;
    const unsigned last_stop = run_with(level, spokesman) - first;
    const unsigned run = run_with(level, own) - first;
    const auto spokesman_of = [&](unsigned index) {
      const unsigned start = level[first + index];
      return index == last_stop ? spokesman : start + root % (level[first + index + 1] - start);
    };
    if (spokesman_of(run) == own && count > 1) {
      const unsigned stop = (run + count - last_stop - 1) % count;
      const unsigned round = first_rounds_[at] + stop;
      if (run != last_stop) branch.parent = {spokesman_of((run + 1) % count), round};
      if (stop != 0)
        branch.children.push_back({spokesman_of((run + count - 1) % count), round - 1});
    }
    spokesman = spokesman_of(run);
    begin = level[first + run];
    end = level[first + run + 1];
  }
  std::reverse(branch.children.begin(), branch.children.end());
  return branch;
}

}  // namespace farspan::collective
