#include "client/lookup/lot.hpp"

#include "client/plan.hpp"

namespace farspan::client {
namespace {

using codec::kBlockBytes;

struct Spot {
  /// Null unless `obstacle` is.
  const Slab* slab = nullptr;
  std::uint32_t offset = 0;
  const char* obstacle = nullptr;
};

Spot locate(const Layout& layout, std::uint64_t offset, std::size_t size) {
  // A plan for all its blocks says how many of them follow each other in the first one's slab.
  const std::uint64_t within = offset % kBlockBytes;
  const Item blocks{offset - within, nullptr, round_up(within + size, kBlockBytes)};
  const Segment segment =
      Plan(layout, {&blocks, 1}, protocol::kMaxSlabBlocks, Plan::Rows::never).next();
  if (segment.piece_bytes() != blocks.size) return {.obstacle = "a row lies in two slabs"};

  const std::vector<Slab*>& slabs = segment.column->holders().current;
  const bool are_copies = layout.redundancy.data() == 1;
  const std::size_t first = are_copies ? segment.first_copy(slabs.size()) : segment.piece;
  for (std::size_t i = 0; i < (are_copies ? slabs.size() : 1); ++i) {
    if (const Slab* slab = slabs[(first + i) % slabs.size()]) {
      return {slab, static_cast<std::uint32_t>(segment.block * kBlockBytes + within)};
    }
  }
  return {.obstacle = "a piece is lost and not yet rebuilt"};
}

class Splitter {
 public:
  explicit Splitter(const Table& table)
      : table_(table),
        most_rows_(std::clamp<std::size_t>(protocol::kMaxLookupNumbers / table.width, 1,
                                           protocol::kMaxLookupRows)) {}

  void add(const Spot& spot, std::size_t bag, std::size_t place, float weight) {
    Lot& lot = lot_for(spot);
    std::vector<std::uint64_t>& slabs = lot.request.slabs;
    const std::uint64_t id = spot.slab != nullptr ? spot.slab->id : 0;
    const std::size_t slab = std::ranges::find(slabs, id) - slabs.begin();
    if (slab == slabs.size()) slabs.push_back(id);
    if (lot.bags.empty() || lot.bags.back() != bag) {
      lot.bags.push_back(bag);
    } else {
      lot.request.rows.back().ends_bag = 0;
    }
    lot.request.rows.push_back({spot.offset, static_cast<std::uint16_t>(slab), 1, weight});
    lot.places.push_back(place);
  }

  std::vector<Lot> lots;

 private:
  Lot& lot_for(const Spot& spot) {
    Peer* const peer = spot.slab != nullptr ? spot.slab->peer : nullptr;
    auto open = std::ranges::lower_bound(open_, peer, {}, &Open::peer);
    if (open == open_.end() || open->peer != peer) {
      open = open_.insert(open, {peer, 0});
    } else if (lots[open->lot].places.size() < most_rows_) {
      return lots[open->lot];
    }
    open->lot = lots.size();
    Lot& lot = lots.emplace_back(Lot{peer, {table_.width, table_.type}});
    if (peer == nullptr) lot.obstacle = spot.obstacle;
    lot.request.rows.reserve(most_rows_);
    lot.places.reserve(most_rows_);
    return lot;
  }

  struct Open {
    Peer* peer;
    std::size_t lot;
  };

  const Table& table_;
  const std::size_t most_rows_;
  std::vector<Open> open_;  // The latest lot of each peer, by peer.
};

}  // namespace

std::vector<Lot> cut_into_lots(const Layout& layout, const Table& table, const Bags& bags) {
  const std::size_t row_bytes = table.width * codec::bytes_of(table.type);
  const bool is_too_wide = table.width > protocol::kMaxLookupNumbers;
  Splitter splitter(table);
  for (std::size_t bag = 0; bag < bags.starts.size(); ++bag) {
    const std::size_t end =
        bag + 1 < bags.starts.size() ? bags.starts[bag + 1] : bags.indices.size();
    for (std::size_t place = bags.starts[bag]; place < end; ++place) {
      const Spot spot =
          is_too_wide ? Spot{.obstacle = "its rows are too wide for one request"}
                      : locate(layout, table.offset + bags.indices[place] * row_bytes, row_bytes);
      splitter.add(spot, bag, place, bags.weights.empty() ? 1 : bags.weights[place]);
    }
  }
  return std::move(splitter.lots);
}

}  // namespace farspan::client
