#pragma once

#include <vector>

#include "client/peer.hpp"
#include "codec/stripes.hpp"
#include "codec/striping.hpp"

namespace farspan::client {

/// The slabs of a column at one time. It never changes once it is in use.
struct Holders {
  /// By piece. Null where a piece has none.
  std::vector<Slab*> current;
  /// These get every write too, and are never read.
  std::vector<Slab*> filling;
  /// Whether any of them is read through shared memory.
  bool is_near = false;
  /// Whether any is on a node for which RDMA was chosen.
  bool has_rails = false;

  friend bool operator==(const Holders&, const Holders&) = default;
};

/// A part of a region whose slabs may change while it is in use. Thread-safe.
struct Column {
  /// Of the first block of its first piece.
  codec::Place place;
  std::atomic<const Holders*> latest{nullptr};
  /// Since its nodes were last told.
  std::atomic<bool> was_used{false};

  /// Stays valid as long as the column.
  [[nodiscard]] const Holders& holders() const { return *latest.load(std::memory_order_acquire); }

  /// Reading first keeps the cache line shared between threads.
  void note_use() {
    if (!was_used.load(std::memory_order_relaxed)) was_used.store(true, std::memory_order_relaxed);
  }
};

/// Which column has each block of a region. It never changes once it is in use.
struct Layout {
  struct Extent {
    std::uint64_t first_block = 0;
    codec::Striping striping;
    std::vector<Column*> columns;

    friend bool operator==(const Extent&, const Extent&) = default;
  };
  Redundancy redundancy;
  std::vector<Extent> extents;

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace farspan::client
