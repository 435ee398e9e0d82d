#pragma once

#include <unordered_map>

#include "client/gateway.hpp"
#include "farspan/cache.hpp"
#include "paging/conveyor.hpp"
#include "paging/eviction.hpp"

namespace farspan::paging {

/// The memory below a cache's frames. A page that is evicted from one tier steps down to the next.
/// They hold only what the pool has too, so losing them loses nothing. One thread at a time.
///
/// The books are kept ahead of the copies, which is sound because those are made in order.
class Tiers {
 public:
  /// Throws, and names the tier, unless each can be had as it was asked for.
  Tiers(Device device, const std::vector<Tier>& wanted, std::size_t page_bytes,
        client::Gateways& gateways);

  [[nodiscard]] Conveyor& conveyor() { return conveyor_; }

  /// The frame may be reused once the ticket, if it is not 0, has ended.
  [[nodiscard]] Conveyor::Ticket step_down(Page page, std::byte* frame);
  [[nodiscard]] bool has(Page page) const {
    return !conveyor_.is_broken() && places_.contains(page);
  }
  /// One that it has.
  [[nodiscard]] Conveyor::Ticket bring_up(Page page, std::byte* frame, bool keeps_copy);
  void drop(Page page);
  void drop_all();

  [[nodiscard]] std::vector<TierStats> stats() const;

 private:
  using Slot = Eviction::Slot;
  struct Level {
    explicit Level(std::uint64_t slots)
        : eviction(slots, slots * 3 / 4), pages(slots), spare(slots) {}

    TierStats stats;
    Device device;
    std::unique_ptr<device::Memory> memory;
    Eviction eviction;
    std::vector<Page> pages;  // By slot.
    std::vector<Slot> spare;
  };

  [[nodiscard]] Conveyor::Place place(const Level& level, Slot slot) const {
    return {level.device, level.memory->data() + slot * page_bytes_};
  }
  Conveyor::Ticket put(std::size_t depth, Page page, Conveyor::Place from);

  const Device device_;
  const std::size_t page_bytes_;
  std::vector<Level> levels_;
  std::unordered_map<Page, std::pair<std::size_t, Slot>> places_;
  Conveyor conveyor_;  // It ends before the memory.
};

}  // namespace farspan::paging
