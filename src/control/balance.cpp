#include "control/balance.hpp"

#include "control/moves.hpp"

namespace farspan::control {
namespace {

using protocol::Column;
using protocol::RegionRecord;

/// As a share of a node's memory. Smaller gaps cost more to close than they do harm.
constexpr double kGap = 0.25;

/// Of its RAM. It is above 1 for a node that has had to spill.
double fullness(const Member& member, std::int64_t change = 0) {
  return (static_cast<double>(member.record.used_bytes) + static_cast<double>(change)) /
         static_cast<double>(member.record.ram_bytes());
}

/// The nodes that take slabs, the emptiest first.
std::vector<const Member*> by_fullness(const Roster& roster) {
  std::vector<const Member*> nodes;
  for (const Member& member : roster.members()) {
    if (member.takes_slabs() && member.record.ram_bytes() != 0) nodes.push_back(&member);
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const Member* a, const Member* b) { return fullness(*a) < fullness(*b); });
  return nodes;
}

bool is_worth_moving(const Member& from, const Member& to, std::uint32_t blocks) {
  const auto bytes = static_cast<std::int64_t>(slab_cost(blocks));
  const double ready = to.record.ramp_percent / 100.0;
  return from.takes_slabs() && fullness(from) - fullness(to) > kGap &&
         fullness(to, bytes) <= std::min(fullness(from, -bytes), 1.0) * ready;
}

}  // namespace

bool is_unbalanced(const Roster& roster) {
  const auto nodes = by_fullness(roster);
  return !nodes.empty() && fullness(*nodes.front()) < 1 &&
         fullness(*nodes.back()) - fullness(*nodes.front()) > kGap;
}

void balance(const Ledger& ledger, const std::vector<RegionRecord>& records, const Roster& roster,
             Placer& placer) {
  if (!is_unbalanced(roster)) return;
  struct Choice {
    double fullness = 0;
    const RegionRecord* record = nullptr;
    Column column;
    std::uint32_t piece = 0;
  };
  // Labels and domains may keep everything off the very emptiest.
  constexpr std::size_t kTargets = 8;
  auto targets = by_fullness(roster);
  targets.resize(std::min(targets.size(), kTargets));
  for (const Member* target : targets) {
    std::vector<Choice> choices;
    for (const RegionRecord& record : records) {
      // What has no name yet is short-lived, or still being loaded.
      if (record.name.empty() || !has_label(target->record, record.label)) continue;
      for (const Column& column : record.columns()) {
        for (const protocol::SlabRecord& slab : column.slabs) {
          const Member* from = roster.find(slab.node.id);
          if (from == nullptr || !is_worth_moving(*from, *target, column.blocks)) continue;
          choices.push_back({fullness(*from), &record, column, slab.piece});
        }
      }
    }
    std::stable_sort(choices.begin(), choices.end(),
                     [](const Choice& a, const Choice& b) { return a.fullness > b.fullness; });
    for (Choice& choice : choices) {
      const auto node =
          placer.replace(*choice.record, choice.column, choice.piece, target->record.node.id);
      if (!node) continue;
      ledger.amend(choice.record->id, [&](RegionRecord& current) {
        Column column = choice.column;
        if (current.extents != choice.record->extents) return;
        plan_slab(current, column, choice.piece, *node, Urgency::balance);
      });
      return;
    }
  }
}

}  // namespace farspan::control
