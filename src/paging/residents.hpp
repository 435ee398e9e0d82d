#pragma once

#include <deque>

#include "farspan/mapping.hpp"
#include "paging/backing.hpp"
#include "paging/landing.hpp"
#include "paging/watch.hpp"

namespace farspan::paging {

/// The pages that a mapping has in place: it keeps them within their share of the budget, and
/// writes them back. Pages that came together are evicted together. One thread at a time.
class Residents {
 public:
  struct Parts {
    AddressSpace& space;
    Backing& backing;
    Landing& landing;
    std::shared_ptr<client::Mailbox> mailbox;
    MapStats& stats;
    const Watch& watch;
  };
  struct Failure {
    Error error;
    Clock::time_point time;
  };

  /// They share `capacity_bytes` with the landing, which comes first.
  Residents(Parts parts, std::uint64_t capacity_bytes);
  /// Cancels the writes that are under way.
  ~Residents();

  /// What they are sure of.
  [[nodiscard]] std::uint64_t capacity_pages() const {
    return (capacity_ - landing_.most_bytes()) / space_.page_bytes();
  }

  /// Evicts until that many bytes are free or will be. Returns whether they are now.
  bool make_room(std::uint64_t bytes);
  /// What `admit` takes for these.
  [[nodiscard]] std::uint64_t cost(const Extents& extents) const;
  /// Before they are put in place.
  void admit(Extents extents, bool is_favoured);
  /// Of those that came with a first page in `extent`: the next to go, or the last.
  void demote(Extent extent);
  void favour(Extent extent);
  /// Evicts those of them that are on probation and clean.
  void shed(Extent extent);
  /// Drops the pages of `extent` that have none of `unless`, and are not being written.
  void drop(Extent extent, PageTable::Flags unless);

  /// Starts writing the dirty pages of `extent`, and returns where it stopped for having `most`
  /// bytes under way.
  Page write_back(Extent extent, std::uint64_t most = UINT64_MAX);
  /// Takes note of the writes that have ended. Pages whose write has failed are dirty again.
  void reap_writes();
  void await_writes(Extent extent);
  /// Drops the victims that have been written. One that is dirty again stays. Returns whether there
  /// were any.
  bool finish_evictions();
  [[nodiscard]] bool is_writing() const { return !writes_.empty(); }
  /// The latest, unless nothing has been dirty since.
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }

 private:
  using Slot = Eviction::Slot;
  struct Group {
    Extents extents;
    std::uint64_t cost = 0;
    /// Its place in `by_span_`.
    std::vector<Slot>* neighbours = nullptr;
    std::size_t index = 0;
  };
  struct Write {
    Extents extents;
    std::uint64_t bytes = 0;
    Backing::Transfer transfer;
  };

  [[nodiscard]] bool has_any(const Group& group, PageTable::Flags any) const;
  /// Those that are not leaving, and whose first page is in `extent`.
  [[nodiscard]] std::vector<Slot> groups_from(Extent extent) const;
  void rank(Slot slot, bool is_favoured);
  void start_write(const Extents& dirty);
  void note_failure(const Extents& extents, const Error& error);
  void evict(Slot slot);
  void remove(Slot slot);

  AddressSpace& space_;
  Backing& backing_;
  Landing& landing_;
  const std::shared_ptr<client::Mailbox> mailbox_;
  MapStats& stats_;
  const Watch& watch_;
  const std::uint64_t capacity_;

  Eviction eviction_;
  std::deque<Group> groups_;  // By slot.
  std::vector<Slot> spare_slots_;
  std::unordered_map<Page, std::vector<Slot>> by_span_;  // By the number of their first span.
  /// Victims that are being written. They still count as used.
  std::vector<Slot> leaving_;
  std::uint64_t used_ = 0, leaving_bytes_ = 0;
  std::list<Write> writes_;
  std::uint64_t writing_bytes_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace farspan::paging
