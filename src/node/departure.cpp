#include "node/departure.hpp"

#include <thread>

#include "base/log.hpp"
#include "control/fence.hpp"
#include "control/keys.hpp"
#include "control/moves.hpp"
#include "node/heartbeat.hpp"

namespace farspan::node {
namespace {

using protocol::Column;
using protocol::RegionRecord;
using protocol::SlabRecord;
namespace key = control::key;

constexpr Duration kPoll = 50ms;
constexpr Duration kRetryPause = 200ms;
/// A host may go on after its drain, and then its pool does.
constexpr std::chrono::milliseconds kLifeOfEnding = 3s;

class Departure {
 public:
  Departure(std::uint64_t self, const SlabTable& slabs, const StoreHall& stores,
            const control::Ledger& ledger, Duration timeout, std::function<bool()> is_cut_short)
      : self_(self),
        slabs_(slabs),
        stores_(stores),
        ledger_(ledger),
        limit_(Clock::now() + timeout),
        is_cut_short_(std::move(is_cut_short)) {}

  void look() {
    std::vector<RegionRecord> records;
    for (const std::uint64_t region : slabs_.regions()) {
      if (auto record = ledger_.find(region)) records.push_back(std::move(*record));
    }
    roster_ = control::Roster(ledger_.catalog());
    records_ = std::move(records);
  }

  /// Stores' clients send keys even to an empty node, until they hear that it leaves.
  bool may_be_asked_for_keys() {
    try {
      return has_time() && !ledger_.catalog().list(key::kStores).empty();
    } catch (const Error&) {
      return false;  // They could not hear of it.
    }
  }

  void move_away() {
    if (!has_time()) return;
    ledger_.catalog().commit(
        {.puts = {{key::draining(self_), key::kLeaving}, {key::kMembers, ""}}});
    const Clock::time_point heard_at =
        Clock::now() + (may_be_asked_for_keys() ? Heartbeat::kNoticeTime : Duration{});
    while (true) {
      const Clock::time_point start = Clock::now();
      look();
      const Duration took = Clock::now() - start;
      const bool has_keys = !stores_.is_empty() || Clock::now() < heard_at;
      const bool has_more = is_part_of_a_creation() || (has_keys && has_heirs()) ||
                            foresee_drain(records_, *roster_, self_).movable_bytes != 0;
      if (!has_more || !wait(kPoll + took)) return;
    }
  }

  /// While the catalog is away nothing can be dropped, and writes would wait for this node.
  void step_out_of_writes() {
    for (const RegionRecord& record : records_) {
      if (!record.is_protected() || record.writer == 0 || !has_time()) continue;
      std::vector<SlabRecord> others;
      for (const protocol::ExtentRecord& extent : record.extents) {
        std::copy_if(extent.slabs.begin(), extent.slabs.end(), std::back_inserter(others),
                     [&](const SlabRecord& slab) { return slab.node.id != self_; });
      }
      const control::Fenced confirmed = fence(ledger_.fleet(), record, others, 1s);
      ledger_.amend(record.id, [&](RegionRecord& current) {
        for (const Column& column : current.columns()) {
          for (const SlabRecord& slab : column.slabs) {
            if (slab.node.id != self_ || confirmed.count(column) < current.redundancy.data())
              continue;
            current.drop(slab.id);
          }
        }
      });
    }
  }

  /// Runs `step` until the catalog lets it finish, or the time is up.
  void persist(const std::function<void()>& step) {
    for (bool is_first = true;; is_first = false) {
      try {
        return step();
      } catch (const Error& error) {
        if (is_first && has_time())
          log::warning("cannot move this node's slabs away for now: {}", error.what());
        if (!wait(kRetryPause)) return;
      }
    }
  }

  /// Nodes and clients can learn nothing once the catalog has gone.
  void announce_end_of_catalog(CatalogFate fate) {
    if (!roster_ || roster_->members().size() < 2) return;
    if (fate == CatalogFate::pauses) {
      wait(Heartbeat::kNoticeTime);
      return;
    }
    log::warning("this node hosts the catalog and has no --state, so the pool ends with it");
    // Or the others, when they are stopped, would wait for the catalog to come back.
    ledger_.catalog().commit(
        {.puts = {{key::kEnding, "", kLifeOfEnding.count()}, {key::kMembers, ""}}});
    const Clock::time_point heard_at = Clock::now() + Heartbeat::kLongestPeriod + kRetryPause;
    while (Clock::now() < heard_at && ledger_.catalog().list(key::kAlive).size() > 1) {
      if (!wait(kPoll)) return;
    }
  }

  /// As of the last look, or by the slabs alone if there was none.
  [[nodiscard]] std::vector<Holding> what_is_left(bool does_pool_survive) const {
    std::vector<Holding> left;
    if (!roster_) {
      for (const std::uint64_t region : slabs_.regions()) {
        Holding& holding =
            left.emplace_back(Holding{.region = key::id(region), .known = !does_pool_survive});
        for (const auto& [id, slab] : slabs_.of_region(region))
          holding.bytes += control::slab_cost(slab->blocks());
      }
    }
    for (const RegionRecord& record : records_) {
      Holding holding{record.name, 0, does_pool_survive};
      for (const Column& column : record.columns()) {
        for (const SlabRecord& slab : column.slabs) {
          if (slab.node.id != self_ || !slab.is_current()) continue;
          holding.bytes += control::slab_cost(column.blocks);
          const unsigned others = roster_->count_up(column) - (roster_->is_up(self_) ? 1 : 0);
          holding.redundant &= others >= record.redundancy.data();
        }
      }
      if (holding.bytes != 0) left.push_back(std::move(holding));
    }
    std::sort(left.begin(), left.end(), [](const Holding& a, const Holding& b) {
      return std::tie(a.redundant, a.region) < std::tie(b.redundant, b.region);
    });
    return left;
  }

 private:
  /// Slabs of a region that is being made or grown can move only once that is over.
  [[nodiscard]] bool is_part_of_a_creation() const {
    for (const RegionRecord& record : records_) {
      for (const protocol::NodeRef& node : nodes_of(record.pending)) {
        if (node.id == self_) return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool has_heirs() const {
    const auto& members = roster_->members();
    return std::any_of(members.begin(), members.end(), [](const control::Member& member) {
      return member.up && !member.is_draining;
    });
  }

  bool has_time() {
    if (is_cut_short_()) limit_ = {};
    return Clock::now() < limit_;
  }

  /// Returns whether there is still time.
  bool wait(Duration duration) {
    for (const auto end = Clock::now() + duration; has_time();
         std::this_thread::sleep_for(kPoll / 5)) {
      if (Clock::now() >= end) return true;
    }
    return false;
  }

  const std::uint64_t self_;
  const SlabTable& slabs_;
  const StoreHall& stores_;
  const control::Ledger& ledger_;
  Clock::time_point limit_;
  const std::function<bool()> is_cut_short_;
  std::vector<RegionRecord> records_;
  std::optional<control::Roster> roster_;
};

}  // namespace

std::vector<Holding> depart(std::uint64_t self, SlabTable& slabs, const StoreHall& stores,
                            const control::Ledger& ledger, CatalogFate fate, Duration timeout,
                            const std::function<bool()>& is_cut_short,
                            const std::function<bool()>& has_pool_ended) {
  slabs.stop_reserving();
  Departure departure(self, slabs, stores, ledger, timeout,
                      [&] { return has_pool_ended() || (is_cut_short && is_cut_short()); });
  const bool is_empty = slabs.used() == 0 && stores.is_empty();
  if (is_empty && fate == CatalogFate::stays && !departure.may_be_asked_for_keys()) return {};
  departure.persist([&] {
    if (fate != CatalogFate::ends) departure.move_away();
    departure.look();
    if (fate == CatalogFate::pauses) departure.step_out_of_writes();
  });
  if (fate != CatalogFate::stays) departure.announce_end_of_catalog(fate);
  const bool has_ended = has_pool_ended();
  if (has_ended) log::warning("the pool has ended with the node that hosted its catalog");
  return departure.what_is_left(fate != CatalogFate::ends && !has_ended);
}

}  // namespace farspan::node
