#pragma once

#include <list>

#include "node/store/table.hpp"
#include "node/tenancy.hpp"

namespace farspan::node {

/// The stores of all tenants on one node. Each tenant has a table of its own, so that none can name
/// another's values, hold its lock, or flush it out with a scan.
///
/// A table may have all the RAM that slabs and the others leave, within its tenant's quota. When
/// there is none, it takes from those that have more for their weight. Thread-safe.
class StoreHall {
 public:
  /// `root` and `headroom` are the shedder's.
  StoreHall(SlabTable& slabs, std::string root, std::uint64_t headroom);
  ~StoreHall();

  /// It is made when it is first asked for, and lasts as long as this does.
  [[nodiscard]] StoreTable& table(const Tenant& tenant);
  [[nodiscard]] std::vector<std::pair<const Tenant*, StoreTable*>> tables() const;

  /// Evicts until the slabs have their room, and quotas hold. It may wait for the disk.
  void give_way();
  /// Likewise, to give the machine that much memory back. Returns what it has freed.
  std::uint64_t relieve(std::uint64_t bytes);
  [[nodiscard]] bool is_empty() const;
  void describe(protocol::NodeRecord& record) const;

 private:
  class Lodging;

  /// The one that has the most RAM for its weight, if that is more than `least`.
  [[nodiscard]] Lodging* richest(double least) const;

  SlabTable& slabs_;
  const std::string root_;
  const std::uint64_t headroom_;
  /// Tables take it under their own locks, so it is never held while one of those is taken.
  mutable std::mutex mutex_;
  std::uint64_t ram_ = 0, disk_ = 0;  // These and the next are guarded by `mutex_`.
  mutable std::list<Lodging> lodgings_;
};

}  // namespace farspan::node
