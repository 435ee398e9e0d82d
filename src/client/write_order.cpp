#include "client/write_order.hpp"

#include <bit>

#include "base/units.hpp"

namespace farspan::client {
namespace {

constexpr std::uint64_t kZoneBytes = 1_MiB;

/// In ascending order.
template <class Visit>
void for_each_bit(unsigned bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

}  // namespace

WriteOrder::WriteOrder(Redundancy redundancy)
    : row_bytes_(codec::row_blocks(redundancy) * codec::kBlockBytes),
      zone_rows_(divide_up(kZoneBytes, row_bytes_)) {}

unsigned WriteOrder::queues_of(RowQueue::Run run) const {
  constexpr unsigned kAll = (1U << kQueues) - 1;
  unsigned queues = 0;
  // By a hash, since threads that divide a region among them go through it in step.
  for (std::uint64_t zone = run.first / zone_rows_;
       zone * zone_rows_ < run.second && queues != kAll; ++zone) {
    queues |= 1U << (zone * 0x9e3779b97f4a7c15U / (UINT64_MAX / kQueues + 1));
  }
  return queues;
}

void WriteOrder::enter(std::span<const Item> items, const std::weak_ptr<Operation>& operation,
                       Ticket& ticket) {
  RowQueue::Entries fresh;
  for (const Item& item : items) {
    const RowQueue::Run run(item.offset / row_bytes_, divide_up(item.end(), row_bytes_));
    const unsigned queues = queues_of(run);
    for_each_bit(queues & ~ticket.queues_, [&](unsigned queue) {
      const auto entry = ticket.entries_[queue] = fresh.emplace(fresh.end());
      entry->operation = operation;
      entry->holdups = &ticket.holdups_;
    });
    ticket.queues_ |= queues;
    for_each_bit(queues, [&](unsigned queue) {
      std::vector<RowQueue::Run>& runs = ticket.entries_[queue]->runs;
      if (runs.empty() || runs.back().second < run.first) runs.push_back(run);
      runs.back().second = run.second;
    });
  }
  // All at once, so that any two writes have the same order in every queue.
  std::array<std::unique_lock<std::mutex>, kQueues> locks;
  for_each_bit(ticket.queues_,
               [&](unsigned queue) { locks[queue] = std::unique_lock(shards_[queue].mutex); });
  ticket.number = ++latest_;
  for_each_bit(ticket.queues_, [&](unsigned queue) {
    ticket.entries_[queue]->number = ticket.number;
    if (shards_[queue].queue.enter(fresh, ticket.entries_[queue])) ticket.must_wait = true;
  });
}

std::vector<std::shared_ptr<Operation>> WriteOrder::leave(const Ticket& ticket) {
  std::vector<std::shared_ptr<Operation>> admitted;
  RowQueue::Entries gone;
  for_each_bit(ticket.queues_, [&](unsigned queue) {
    const std::lock_guard lock(shards_[queue].mutex);
    shards_[queue].queue.leave(ticket.entries_[queue], admitted, gone);
  });
  return admitted;
}

std::shared_ptr<Operation> WriteOrder::oldest(std::uint64_t limit) const {
  std::shared_ptr<Operation> found;
  for (const Shard& shard : shards_) {
    std::shared_ptr<Operation> younger;  // It may be the last owner, and so outlives the lock.
    const std::lock_guard lock(shard.mutex);
    const RowQueue::Entry* entry = shard.queue.oldest();
    if (entry == nullptr || entry->number > limit) continue;
    limit = entry->number - 1;
    younger = std::exchange(found, entry->operation.lock());
  }
  return found;
}

void WriteOrder::note_failure(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = error;
}

std::optional<Error> WriteOrder::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

void WriteOrder::note_outcome(std::span<const Item> items, std::uint64_t number, bool has_failed) {
  if (!has_failed && !has_gaps_) return;
  const std::lock_guard lock(mutex_);
  for (const Item& item : items) {
    std::uint64_t latest = number;
    auto gap = gaps_.upper_bound(item.offset);
    if (gap != gaps_.begin() && std::prev(gap)->second.end > item.offset) --gap;
    while (gap != gaps_.end() && gap->first < item.end()) {
      const auto [start, old] = *gap;
      // A later write that gave up waiting has failed before this one ended.
      if (!has_failed && old.number > number) {
        ++gap;
        continue;
      }
      latest = std::max(latest, old.number);
      gap = gaps_.erase(gap);
      if (start < item.offset) gaps_.emplace(start, Gap{item.offset, old.number});
      if (old.end > item.end()) gap = gaps_.emplace(item.end(), old).first;
    }
    if (has_failed) gaps_.emplace(item.offset, Gap{item.end(), latest});
  }
  has_gaps_ = !gaps_.empty();
}

std::optional<Range> WriteOrder::first_gap() const {
  const std::lock_guard lock(mutex_);
  if (gaps_.empty()) return std::nullopt;
  return Range{gaps_.begin()->first, gaps_.begin()->second.end - gaps_.begin()->first};
}

}  // namespace farspan::client
