#pragma once

#include <optional>

#include "collective/seating.hpp"

/// Each algorithm cuts the data into parts, and gives each part a tree of the ranks. To reduce a
/// part it flows towards the root, and to spread it, back along the same edges in reverse.
namespace farspan::collective {

struct Edge {
  unsigned peer = 0;
  /// When the part crosses it towards the root, from 0. A rank's children come before its parent.
  unsigned round = 0;
};

/// One rank's share of a tree.
struct Branch {
  std::optional<Edge> parent;
  /// By round.
  std::vector<Edge> children;
};

/// The trees of one algorithm for one collective.
class Forest {
 public:
  /// `collective` is all_reduce, reduce, broadcast, all_gather or reduce_scatter.
  Forest(const Seating& seating, Collective collective, Algorithm algorithm, unsigned root);

  [[nodiscard]] unsigned parts() const { return parts_; }
  /// What no edge's round reaches.
  [[nodiscard]] unsigned rounds() const { return rounds_; }
  [[nodiscard]] Branch branch(unsigned part, unsigned rank) const;

 private:
  // These take and give positions.
  [[nodiscard]] Branch star(unsigned root, unsigned own) const;
  [[nodiscard]] Branch binomial(unsigned root, unsigned own) const;
  [[nodiscard]] Branch binary(unsigned part, unsigned own) const;
  [[nodiscard]] Branch chains(unsigned root, unsigned own) const;

  const Seating& seating_;
  const unsigned size_;
  const Algorithm algorithm_;
  /// The position of all parts' root, if they have one. Otherwise part N belongs to rank N.
  std::optional<unsigned> root_;
  unsigned parts_ = 0;
  unsigned rounds_ = 0;
  /// For chains: from the outside in, down to single ranks, and the round at which each begins.
  std::vector<Seating::Level> levels_;
  std::vector<unsigned> first_rounds_;
};

/// The algorithms that a collective has.
std::span<const Algorithm> algorithms_of(Collective collective);

}  // namespace farspan::collective
