#pragma once

#include <optional>
#include <random>
#include <span>
#include <vector>

#include "base/units.hpp"
#include "control/membership.hpp"
#include "protocol/wire.hpp"

namespace farspan::control {

/// What a slab takes of its node's `--memory`.
constexpr std::uint64_t slab_cost(std::uint64_t blocks) {
  return round_up(blocks * codec::kStoredBlockBytes, codec::kBlockBytes);
}

/// Whether the region may have slabs on the node.
bool has_label(const protocol::NodeRecord& node, const std::string& label);

/// Chooses nodes for slabs, and keeps count of what it has given out. Of a region it looks only at
/// the redundancy, the label, whether it spans domains, and the nodes that it shuns.
class Placer {
 public:
  using Record = protocol::RegionRecord;

  /// The roster outlives it.
  Placer(const Roster& roster, std::uint64_t seed);

  /// False for a pool on one machine without zones, where only single nodes can be survived.
  [[nodiscard]] bool has_domains() const;
  /// Counts memory as used that the node has yet to reserve.
  void charge(std::uint64_t node, std::uint64_t bytes);
  void exclude(std::uint64_t node) { charge(node, UINT64_MAX); }

  /// Stripes `blocks` blocks, whole rows, over the nodes, or returns nothing if they lack the room.
  /// A column goes to the emptier of two nodes drawn at random, or with redundancy to the emptiest
  /// nodes of the better of two coding groups. Where nodes differ in free memory, later extents are
  /// narrower, so that all of it can be used. Spill disks count only if free RAM is not enough.
  std::optional<std::vector<protocol::ExtentRecord>> place(const Record& region,
                                                           std::uint64_t blocks,
                                                           std::uint32_t first_piece);

  /// Why the pool has too few nodes or domains for this redundancy. Empty if it has enough.
  [[nodiscard]] std::string explain_shape(const Record& region) const;

  /// A node for a new slab of one piece, if possible in the coding group of the others. With `only`
  /// it is that node or none.
  std::optional<protocol::NodeRef> replace(const Record& region, const protocol::Column& column,
                                           std::uint32_t piece, std::uint64_t only = 0);

 private:
  struct Site {
    const Member* member = nullptr;
    std::size_t domain = 0;
    std::uint64_t free_bytes = 0;
    /// It has a column of the extent that is being made.
    bool is_taken = false;
    /// The room on its spill disk, which is the last of `free_bytes` to go.
    std::uint64_t disk_bytes = 0;

    [[nodiscard]] std::uint64_t free_ram() const {
      return free_bytes - std::min(free_bytes, disk_bytes);
    }
    [[nodiscard]] std::uint64_t free_blocks() const;
  };
  using Sites = std::vector<Site*>;
  struct Groups {
    Sites all;
    std::vector<Sites> groups;
    std::map<std::uint64_t, std::size_t> of_node;
  };

  [[nodiscard]] Site* find(std::uint64_t node);
  [[nodiscard]] std::uint64_t appeal(const Site& site) const;
  Groups& groups_for(const Record& region);
  std::optional<std::vector<protocol::ExtentRecord>> stripe(const Record& region,
                                                            std::uint64_t blocks,
                                                            std::uint32_t first_piece);
  std::vector<Sites> pick_columns(const Record& region, std::uint64_t least, std::size_t most);
  Sites pick_single(Sites& roomy);
  Sites pick_in_groups(const Record& region, std::uint64_t least);
  Sites pick_among(const Record& region, const Sites& sites, std::uint64_t least);

  const Roster& roster_;
  std::mt19937_64 random_;
  std::vector<Site> sites_;  // In the roster's order.
  std::vector<std::string> domains_;
  std::uint64_t usual_free_ = 0;
  std::map<std::pair<std::string, unsigned>, Groups> groups_;  // By label and pieces.
};

}  // namespace farspan::control
