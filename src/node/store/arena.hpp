#pragma once

#include <map>
#include <set>
#include <vector>

#include "codec/value_sums.hpp"
#include "farspan/units.hpp"

namespace farspan::node {

/// A stretch of a value, in whole blocks and within one shelf.
struct Stretch {
  std::uint64_t address = 0;
  /// In the value.
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
};
/// Sorted by offset.
using Stretches = std::vector<Stretch>;

/// What a large value has beside its entry.
struct Body {
  std::uint32_t store = 0;
  codec::KeyDigest digest{};
  std::uint32_t size = 0;
  std::vector<std::uint64_t> sums{};
  /// `is_spilled` says which of these holds it. The other is freed once it has no users.
  Stretches ram{}, disk{};
  bool is_spilled = false;
  std::uint8_t reads_from_disk = 0;
  /// Threads that move its bytes without the table's lock. Meanwhile they stay where they are.
  unsigned users = 0;
  /// It has no entry any more, and goes with its last user.
  bool is_orphan = false;
};

/// Deals out the blocks of shelves, which are ranges of addresses of one size. A value takes any
/// that are free, so it never fails for fragmentation. One thread at a time.
class Arena {
 public:
  explicit Arena(std::uint64_t shelf_bytes) : shelf_bytes_(shelf_bytes) {}

  [[nodiscard]] std::uint64_t shelf_bytes() const { return shelf_bytes_; }
  [[nodiscard]] std::uint64_t free_bytes() const { return free_bytes_; }
  /// What its own books take.
  [[nodiscard]] std::uint64_t overhead() const { return 96 * (tenants_.size() + holes_.size()); }

  /// The lowest number that no shelf has. Its memory can be got before it is opened.
  [[nodiscard]] std::size_t claim();
  void open(std::size_t shelf);
  /// Nothing more is taken from it.
  void close(std::size_t shelf);
  /// For one that was claimed or closed, and is empty.
  void unclaim(std::size_t shelf) { shelves_[shelf] = {}; }

  /// The open shelves, the emptiest first.
  [[nodiscard]] std::vector<std::size_t> emptiest() const;
  /// Each once.
  [[nodiscard]] std::set<Body*> tenants(std::size_t shelf) const;

  /// Adds room for a part of the body to `stretches`. That much is free.
  void take(Body& body, Stretches& stretches, std::uint32_t offset, std::uint32_t bytes);
  void give_back(const Stretch& stretch);

 private:
  struct Shelf {
    enum class State { absent, claimed, open } state = State::absent;
    std::uint64_t taken = 0;
  };

  void add_hole(std::uint64_t address, std::uint64_t bytes);
  /// Returns its size.
  std::uint64_t remove_hole(std::map<std::uint64_t, std::uint64_t>::iterator hole);

  const std::uint64_t shelf_bytes_;
  std::vector<Shelf> shelves_;
  std::map<std::uint64_t, Body*> tenants_;        // By address.
  std::map<std::uint64_t, std::uint64_t> holes_;  // Address to size.
  std::set<std::pair<std::uint64_t, std::uint64_t>> holes_by_size_;
  std::uint64_t free_bytes_ = 0;
};

/// The parts of `stretches` that hold these bytes of the value. Neighbours in a shelf are joined.
Stretches cut(const Stretches& stretches, std::uint32_t offset, std::uint32_t bytes,
              std::uint64_t shelf_bytes);

}  // namespace farspan::node
