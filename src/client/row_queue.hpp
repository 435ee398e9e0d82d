#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <vector>

namespace farspan::client {

class Operation;

/// Writes in the order of their entry. Each is held up by the earlier ones that share a row with
/// it. Not thread-safe.
class RowQueue {
 public:
  /// The first row, and one past the last.
  using Run = std::pair<std::uint64_t, std::uint64_t>;

  class Entry {
   public:
    std::uint64_t number = 0;
    std::weak_ptr<Operation> operation;
    /// They ascend without overlap.
    std::vector<Run> runs;
    /// How many queues hold the write up. It must last until the write leaves.
    std::atomic<unsigned>* holdups = nullptr;

   private:
    friend class RowQueue;
    std::size_t blockers_ = 0;
    std::vector<std::list<Entry>::iterator> followers_;
    bool has_left_ = false;
  };
  using Entries = std::list<Entry>;

  /// Takes `entry` out of `from`. Returns whether it is held up here.
  bool enter(Entries& from, Entries::iterator entry);
  /// A write has finished or given up waiting. Adds those that nothing holds up any more to
  /// `admitted`, and what is to be freed to `gone`.
  void leave(Entries::iterator entry, std::vector<std::shared_ptr<Operation>>& admitted,
             Entries& gone);
  /// Null if it is empty.
  [[nodiscard]] const Entry* oldest() const {
    return entries_.empty() ? nullptr : &entries_.front();
  }

 private:
  struct Claim {
    std::uint64_t end = 0;
    Entries::iterator entry;
  };

  void claim(Run run, Entries::iterator entry);

  Entries entries_;
  std::map<std::uint64_t, Claim> claims_;  // Disjoint runs, each with the last write to enter it.
};

}  // namespace farspan::client
