#pragma once

#include <vector>

#include "protocol/groups.hpp"

namespace farspan::collective {

/// Where the ranks of a group are. All of them derive the same one from the same cards.
///
/// Ranks are lined up so that each host, and each domain within it, is a run of positions.
class Seating {
 public:
  /// The first position of each run, ascending, and then the group's size.
  using Level = std::vector<unsigned>;

  /// `cards` are by rank.
  explicit Seating(std::vector<protocol::RankCard> cards);

  [[nodiscard]] unsigned size() const { return cards_.size(); }
  [[nodiscard]] const protocol::RankCard& card(unsigned rank) const { return cards_[rank]; }
  [[nodiscard]] unsigned rank_at(unsigned position) const { return ranks_[position]; }
  [[nodiscard]] unsigned position_of(unsigned rank) const { return positions_[rank]; }

  /// From the outside in. Each divides the one before further, and none is all single ranks.
  [[nodiscard]] const std::vector<Level>& levels() const { return levels_; }
  /// Whether they are in one run of every level.
  [[nodiscard]] bool are_neighbours(unsigned a, unsigned b) const {
    return cards_[a].place == cards_[b].place;
  }

  /// What the two try first.
  [[nodiscard]] Transport transport(unsigned a, unsigned b) const;
  /// The largest message of the group's lines.
  [[nodiscard]] std::size_t message_bytes() const { return message_bytes_; }

 private:
  std::vector<protocol::RankCard> cards_;
  std::vector<unsigned> ranks_;
  std::vector<unsigned> positions_;
  std::vector<Level> levels_;
  std::size_t message_bytes_ = 0;
};

}  // namespace farspan::collective
