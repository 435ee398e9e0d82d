#pragma once

#include <list>
#include <map>
#include <set>

#include "client/layout.hpp"
#include "protocol/messages.hpp"

namespace farspan::client {

class Pool;

/// Where an open region's slabs are, as far as this client knows. Transfers read it without a lock,
/// and ask the pool's Reviser to bring it up to date. Thread-safe.
class Atlas {
 public:
  /// `lease` is 0 for a reader.
  Atlas(Pool& pool, const protocol::RegionReply& opened, std::uint64_t lease);

  [[nodiscard]] std::uint64_t region() const { return region_; }
  [[nodiscard]] std::uint64_t lease() const { return lease_; }
  [[nodiscard]] Redundancy redundancy() const { return redundancy_; }
  /// Holders that are loaded after this are at least as recent.
  [[nodiscard]] std::uint32_t epoch() const { return epoch_.load(std::memory_order_acquire); }
  /// Stays valid as long as the atlas.
  [[nodiscard]] const Layout& layout() const { return *layout_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_replaced() const { return is_replaced_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_removed() const { return is_removed_.load(std::memory_order_relaxed); }

  /// Whether the latest read of whole rows had to decode, so that the next ones probably will.
  [[nodiscard]] bool is_decoding() const { return is_decoding_.load(std::memory_order_relaxed); }
  void note_decoding(bool is) {
    if (is_decoding() != is) is_decoding_.store(is, std::memory_order_relaxed);
  }

  /// Whether RDMA was chosen for any of its nodes.
  [[nodiscard]] bool has_rails() const { return has_rails_; }

  /// Takes over a record's layout and slabs. Waits until `limit` for windows and grants, and until
  /// `long_limit` for rails to the nodes that have answered.
  void adopt(const protocol::RegionRecord& record, Clock::time_point limit,
             Clock::time_point long_limit);
  /// Pins the windows that are not yet pinned.
  void pin_windows(device::Backend& backend) const;

  /// Has the catalog consulted soon. A writer names the slabs that it cannot write to.
  [[nodiscard]] std::uint64_t ask(std::span<const std::uint64_t> doubted);
  enum class Answer { awaited, given, failed };
  [[nodiscard]] Answer answer(std::uint64_t question) const;
  /// Why the last question failed.
  [[nodiscard]] std::string problem() const;

  /// A write has ended that may have reached only some of its pieces.
  void note_torn();
  [[nodiscard]] bool has_untold_tears() const { return tears_ != told_tears_; }

  // For the reviser's thread.
  [[nodiscard]] bool has_question() const {
    return asked_ > std::max<std::uint64_t>(given_, failed_);
  }
  [[nodiscard]] bool is_behind(std::uint64_t layouts) const { return layouts != seen_layouts_; }
  void revise();
  /// Adds the slabs that have been used since the last call.
  void collect_heat(std::map<Peer*, std::vector<protocol::Heat>>& heat);

 private:
  struct Known {
    Column column;
    std::uint32_t epoch = 0;
    /// Old ones are kept, so that transfers need no reference count.
    std::list<Holders> history;
  };
  using Mappings = std::vector<std::pair<Peer*, std::future<std::optional<Error>>>>;

  void await(Mappings mappings, Clock::time_point limit, Clock::time_point long_limit);
  Mappings adopt_holders(const protocol::RegionRecord& record);
  void adopt_column(const protocol::Column& described, std::uint32_t epoch,
                    const std::map<std::uint64_t, Peer*>& peers);

  Pool& pool_;
  const std::uint64_t region_;
  const std::uint64_t lease_;
  const Redundancy redundancy_;
  std::atomic<std::uint32_t> epoch_{0};
  std::atomic<const Layout*> layout_{nullptr};
  std::atomic<bool> is_replaced_{false};
  std::atomic<bool> is_removed_{false};
  std::atomic<bool> is_decoding_{false};
  std::atomic<bool> has_rails_{false};

  // Counts of questions, and of torn writes.
  std::atomic<std::uint64_t> asked_{0};
  std::atomic<std::uint64_t> given_{0};
  std::atomic<std::uint64_t> failed_{0};
  std::atomic<std::uint64_t> tears_{0};
  std::atomic<std::uint64_t> told_tears_{0};
  std::uint64_t seen_layouts_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::set<std::uint64_t> doubted_;
  std::string problem_;
  std::map<std::uint64_t, std::shared_ptr<Slab>> slabs_;
  std::map<std::uint32_t, Known> columns_;  // By place.
  std::list<Layout> layouts_;
};

}  // namespace farspan::client
