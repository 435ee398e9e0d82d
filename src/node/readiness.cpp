#include "node/readiness.hpp"

#include <algorithm>

#include "control/keys.hpp"
#include "control/moves.hpp"

namespace farspan::node {
namespace {

/// Tells the repairs that are worth a node's wait from those that may never come.
class RepairOutlook {
 public:
  using Record = protocol::RegionRecord;

  RepairOutlook(std::uint64_t self, control::Catalog& catalog)
      : self_(self), roster_(catalog), roomy_roster_(with_room(roster_, self)) {}

  /// What the region waits for. It names no region, since probes need no token.
  std::optional<std::string> of(const Record& record) {
    if (!record.is_protected()) return std::nullopt;
    bool can_be_checked = true;
    for (const protocol::Column& column : record.columns()) {
      const unsigned up = roster_.count_up(column);
      can_be_checked &= up >= record.redundancy.data() && up == column.slabs.size();
      if (up < record.redundancy.data()) continue;
      for (std::uint32_t piece = 0; piece < record.redundancy.pieces(); ++piece) {
        const protocol::SlabRecord* own = column.current(piece);
        if (own != nullptr && roster_.is_up(own->node.id)) continue;
        if (will_be_rebuilt(record, column, piece)) return "a region is being rebuilt";
        if (up == record.redundancy.data() && belongs_here(record, column, piece)) {
          return "a region has no piece to spare, and this node cannot take the one that it lacks; "
                 "check its --memory, --zone and --labels";
        }
      }
    }
    if (record.unsettled != 0 && can_be_checked)
      return "a region is being checked for writes that did not finish";
    return std::nullopt;
  }

 private:
  static control::Roster with_room(const control::Roster& roster, std::uint64_t node) {
    std::vector<control::Member> members = roster.members();
    for (control::Member& member : members) {
      if (member.record.node.id != node) continue;
      member.record.memory_bytes += 1024_TiB;
      member.record.under_pressure = false;
    }
    return control::Roster(std::move(members));
  }

  /// Another node that has failed the region already may go on failing it. If this one does, the
  /// restarts should stop here.
  bool will_be_rebuilt(const Record& record, const protocol::Column& column, std::uint32_t piece) {
    const protocol::SlabRecord* coming = column.coming(piece);
    const auto target = coming != nullptr && roster_.is_up(coming->node.id)
                            ? std::optional(coming->node)
                            : placer_.replace(record, column, piece);
    return target && (target->id == self_ ||
                      std::count(record.shunned.begin(), record.shunned.end(), target->id) == 0);
  }

  /// Whether the piece was here before the restart, or would come here if there were room.
  bool belongs_here(const Record& record, const protocol::Column& column, std::uint32_t piece) {
    const protocol::SlabRecord* old = column.current(piece);
    const control::Member* self = roster_.find(self_);
    return (old != nullptr && self != nullptr && old->node.address == self->record.node.address) ||
           roomy_placer_.replace(record, column, piece, self_);
  }

  const std::uint64_t self_;
  const control::Roster roster_;
  const control::Roster roomy_roster_;
  control::Placer placer_{roster_, self_};
  control::Placer roomy_placer_{roomy_roster_, self_};
};

}  // namespace

std::optional<std::string> why_not_ready(std::uint64_t self, const control::Ledger& ledger) {
  control::Catalog& catalog = ledger.catalog();
  const auto alive = catalog.get(control::key::alive(self));
  if (!alive) return "the pool counts it as down";
  if (catalog.get(control::key::draining(self))) return "it is being drained";
  const auto awaited = catalog.get(control::key::awaited(self));
  if (awaited && awaited->value.empty()) return std::nullopt;

  // While the region that held it up last time still does, the others need not be read.
  if (const auto record =
          awaited ? ledger.find(control::key::last_id(awaited->value)) : std::nullopt) {
    if (auto reason = RepairOutlook(self, catalog).of(*record)) return reason;
  }
  // Regions first, so that every node that they name has joined by the time that nodes are listed.
  const std::vector<protocol::RegionRecord> records = ledger.list();
  RepairOutlook outlook(self, catalog);
  std::optional<std::string> reason;
  const auto waiting = std::find_if(records.begin(), records.end(), [&](const auto& record) {
    reason = outlook.of(record);
    return reason.has_value();
  });
  catalog.commit(
      {.conditions = {{alive->key, alive->revision}},
       .puts = {{control::key::awaited(self), reason ? control::key::id(waiting->id) : ""}}});
  return reason;
}

}  // namespace farspan::node
