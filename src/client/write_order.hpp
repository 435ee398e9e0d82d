#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/plan.hpp"
#include "client/row_queue.hpp"
#include "farspan/error.hpp"

namespace farspan::client {

/// The unfinished writes of one handle. Writes that share a row run one after another, in the
/// order of their calls, which is what makes it safe to read, modify and rewrite a stripe.
/// Thread-safe.
///
/// So that threads do not meet at one lock, zones of rows are dealt to several queues, and a write
/// enters those of all its zones. Two writes that share a row then share a queue.
class WriteOrder {
  static constexpr unsigned kQueues = 16;

 public:
  class Ticket {
   public:
    /// Higher than that of every earlier write.
    std::uint64_t number = 0;
    /// If so, `leave` will return its operation once it may run.
    bool must_wait = false;

   private:
    friend class WriteOrder;
    unsigned queues_ = 0;  // A bit for each that it is in.
    std::array<RowQueue::Entries::iterator, kQueues> entries_;
    std::atomic<unsigned> holdups_{0};
  };

  explicit WriteOrder(Redundancy redundancy);

  /// `items` ascend without overlap. Fills in a new `ticket`, which must last until `leave`.
  void enter(std::span<const Item> items, const std::weak_ptr<Operation>& operation,
             Ticket& ticket);

  /// A write has finished or given up waiting. Returns those that may run now.
  std::vector<std::shared_ptr<Operation>> leave(const Ticket& ticket);

  /// The number of the latest write.
  [[nodiscard]] std::uint64_t latest() const { return latest_; }
  /// The oldest unfinished write, if its number is at most `limit`.
  [[nodiscard]] std::shared_ptr<Operation> oldest(std::uint64_t limit) const;

  /// Keeps the first failure until it is taken.
  void note_failure(const Error& error);
  [[nodiscard]] std::optional<Error> take_failure();

  /// Keeps track of the bytes that the last write to them failed on. `number` is its ticket's.
  void note_outcome(std::span<const Item> items, std::uint64_t number, bool has_failed);
  /// The first such bytes.
  [[nodiscard]] std::optional<Range> first_gap() const;

 private:
  struct alignas(64) Shard {
    mutable std::mutex mutex;
    RowQueue queue;
  };

  struct Gap {
    std::uint64_t end = 0;
    std::uint64_t number = 0;
  };

  /// A bit for each.
  [[nodiscard]] unsigned queues_of(RowQueue::Run run) const;

  std::array<Shard, kQueues> shards_;
  alignas(64) std::atomic<std::uint64_t> latest_{0};
  alignas(64) const std::uint64_t row_bytes_;
  const std::uint64_t zone_rows_;

  mutable std::mutex mutex_;  // Guards the next two.
  std::optional<Error> failure_;
  std::map<std::uint64_t, Gap> gaps_;  // Disjoint, by their first byte.
  std::atomic<bool> has_gaps_{false};
};

}  // namespace farspan::client
