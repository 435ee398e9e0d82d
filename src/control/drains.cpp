#include "control/drains.hpp"

#include "base/log.hpp"
#include "control/keys.hpp"
#include "control/moves.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

std::uint64_t node_at(const Roster& roster, const std::string& address) {
  for (const Member& member : roster.members()) {
    if (member.record.node.address == address) return member.record.node.id;
  }
  fail(ErrorCode::not_found, "the pool has no such node");
}

[[noreturn]] void refuse(const DrainOutlook& outlook, const Roster& roster) {
  const auto lost = std::find_if(outlook.stuck.begin(), outlook.stuck.end(),
                                 [](const auto& slab) { return slab.lacks_sources; });
  if (lost != outlook.stuck.end()) {
    fail(ErrorCode::unavailable,
         "it is down, and {} cannot be rebuilt without it; bring it back or remove that region",
         protocol::describe_region(lost->region));
  }
  std::uint64_t bytes = 0;
  for (const auto& slab : outlook.stuck) bytes += slab.bytes;
  std::uint64_t free = 0;
  std::size_t others = 0;
  for (const Member& member : roster.members()) {
    if (!member.takes_slabs()) continue;
    free +=
        member.record.memory_bytes - std::min(member.record.memory_bytes, member.record.used_bytes);
    ++others;
  }
  fail(
      ErrorCode::no_space,
      "{} of its {} have nowhere to go, first a slab of {} of {}: {} other nodes take slabs, with "
      "{} "
      "free, and a slab needs one with room, its region's label and no other piece of its stripes, "
      "in a domain that is not full of them; add a node or remove a region",
      format_size(bytes), format_size(bytes + outlook.movable_bytes),
      format_size(outlook.stuck.front().bytes),
      protocol::describe_region(outlook.stuck.front().region), others, format_size(free));
}

/// Its stores may have taken values since it last reported, and a review ends with a report.
void ask_for_figures(const Ledger& ledger, const protocol::NodeRef& node) {
  try {
    ledger.fleet().send(node, protocol::Type::review, encode(protocol::SlabOrder{})).get();
  } catch (const Error& error) {
    log::debug("a node that is to be drained does not answer: {}", error.what());
  }
}

std::uint64_t bytes_left(const Ledger& ledger, std::uint64_t node) {
  Catalog& catalog = ledger.catalog();
  if (const auto entry = catalog.get(key::node(node))) {
    if (!catalog.get(key::draining(node))) fail(ErrorCode::cancelled, "the drain has been undone");
    // While it has slabs, its own figure spares reading every record.
    const auto record = protocol::decode<protocol::NodeRecord>(entry->value);
    const std::uint64_t used =
        record.used_bytes + (record.store_keys != 0 ? record.store_bytes : 0);
    if (used != 0 && catalog.get(key::alive(node))) return used;
  }
  std::uint64_t bytes = 0;
  for (const Ledger::Record& record : ledger.list()) {
    for (const auto& [slab, held] : record.holdings()) {
      if (held.node.id == node) bytes += slab_cost(held.blocks);
    }
  }
  return bytes;
}

}  // namespace

protocol::DrainReply drain(const Ledger& ledger, const protocol::DrainRequest& request) {
  if (request.node != 0 && !request.checks) return {request.node, bytes_left(ledger, request.node)};
  Catalog& catalog = ledger.catalog();
  Roster roster(catalog);
  const std::uint64_t node = request.node != 0 ? request.node : node_at(roster, request.address);
  if (roster.find(node) != nullptr) roster.mark_draining(node);
  const DrainOutlook outlook = foresee_drain(ledger.list(), roster, node);
  if (!outlook.stuck.empty()) refuse(outlook, roster);
  if (request.node == 0) {
    if (roster.is_up(node)) ask_for_figures(ledger, roster.find(node)->record.node);
    catalog.commit({.conditions = {{key::draining(node), 0}},
                    .puts = {{key::draining(node), ""}, {key::kMembers, ""}}});
  }
  return {node, bytes_left(ledger, node)};
}

void undrain(Catalog& catalog, const protocol::DrainRequest& request) {
  const std::string key = key::draining(node_at(Roster(catalog), request.address));
  while (const auto entry = catalog.get(key)) {
    if (entry->value == key::kLeaving) fail(ErrorCode::busy, "it has been told to stop");
    catalog.commit(
        {.conditions = {{key, entry->revision}}, .puts = {{key::kMembers, ""}}, .erases = {key}});
  }
}

}  // namespace farspan::control
