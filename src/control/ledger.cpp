#include "control/ledger.hpp"

#include "control/keys.hpp"
#include "control/tenants.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

using protocol::NodeRef;
using protocol::SlabRecord;
using Record = Ledger::Record;

/// How long a request waits for memory to be freed. A node that takes longer finds its review key.
constexpr Duration kReviewWait = 2s;

struct Difference {
  /// Those that must free or fill something, or change who may read it.
  std::map<std::uint64_t, NodeRef> nodes;
  /// A slab has been dropped, or has got further on its way in.
  bool has_moves = false;
};

Difference compare(const Record& before, const Record& after) {
  Difference found;
  auto had = before.holdings();
  for (const auto& [slab, held] : after.holdings()) {
    const auto old = had.extract(slab);
    if (after.sharing != before.sharing) found.nodes[held.node.id] = held.node;
    if (old && old.mapped() == held) continue;
    const bool has_shrunk = old && held.blocks < old.mapped().blocks;
    if (has_shrunk || held.state == SlabRecord::State::planned)
      found.nodes[held.node.id] = held.node;
    found.has_moves |=
        old ? old.mapped().state != held.state : held.state != SlabRecord::State::current;
  }
  for (const auto& [slab, held] : had) {
    found.nodes[held.node.id] = held.node;
    found.has_moves |= after.epoch > before.epoch || held.state != SlabRecord::State::current;
  }
  return found;
}

}  // namespace

void fail_missing() { fail(ErrorCode::not_found, "the pool has no such region"); }

std::optional<Record> Ledger::find(std::uint64_t region) const {
  const auto entry = catalog_.get(key::region(region));
  return entry ? std::optional(protocol::decode<Record>(entry->value)) : std::nullopt;
}

Record Ledger::get(std::uint64_t region) const {
  auto record = find(region);
  if (!record) fail_missing();
  return std::move(*record);
}

std::vector<Record> Ledger::list() const {
  std::vector<Record> records;
  for (const Entry& entry : catalog_.list(key::kRegions)) {
    records.push_back(protocol::decode<Record>(entry.value));
  }
  return records;
}

Record Ledger::update(std::uint64_t region, const Edit& edit) const {
  auto record = commit(region, edit, true);
  if (!record) fail_missing();
  return std::move(*record);
}

std::optional<Record> Ledger::amend(std::uint64_t region,
                                    const std::function<void(Record&)>& edit) const {
  const auto whole = [&](Record& record, Transaction& /*change*/) {
    edit(record);
    return true;
  };
  return commit(region, whole, false);
}

std::optional<Record> Ledger::commit(std::uint64_t region, const Edit& edit, bool waits) const {
  while (true) {
    const auto entry = catalog_.get(key::region(region));
    if (!entry) return std::nullopt;
    const auto before = protocol::decode<Record>(entry->value);
    Record record = before;
    Transaction change{.conditions = {{entry->key, entry->revision}}};
    const bool stays = edit(record, change);
    if (stays && record == before && change.puts.empty() && change.erases.empty()) return record;
    if (stays) {
      change.puts.push_back({entry->key, encode(record)});
    } else {
      change.erases = {entry->key, record.name.empty() ? key::scratch(region)
                                                       : key::name(record.tenant, record.name)};
    }
    if (before.lease != 0 && (!stays || record.lease != before.lease)) {
      change.erases.push_back(key::lease(before.lease));
    }

    charge_quota(catalog_, record.tenant, quota_bytes(before), stays ? quota_bytes(record) : 0,
                 change);

    auto [nodes, has_moves] = compare(before, stays ? record : Record{});
    std::erase_if(nodes, [&](const auto& node) { return !catalog_.get(key::node(node.first)); });
    for (const auto& [id, node] : nodes) change.puts.push_back({key::review(id, region), ""});
    if (has_moves || record.sharing != before.sharing) change.puts.push_back({key::kLayouts, ""});
    if (has_moves || record.unsettled != before.unsettled || record.damage != before.damage) {
      change.puts.push_back({key::attend(region), ""});
    }
    if (!catalog_.commit(change)) continue;

    // The keys cover for a request that fails.
    std::vector<std::future<std::string>> reviews;
    reviews.reserve(nodes.size());
    for (const auto& [id, node] : nodes) {
      reviews.push_back(fleet_.send(node, protocol::Type::review,
                                    encode(protocol::SlabOrder{region}), kReviewWait));
    }
    for (auto& review : reviews) {
      if (waits) review.wait();
    }
    return record;
  }
}

}  // namespace farspan::control
