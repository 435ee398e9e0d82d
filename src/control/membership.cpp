#include "control/membership.hpp"

#include "base/log.hpp"
#include "base/units.hpp"
#include "control/keys.hpp"
#include "control/placement.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

constexpr Duration kDrainMemory = 24h;

std::vector<Member> list_members(Catalog& catalog) {
  const auto alive = key::last_ids(catalog.list(key::kAlive));
  const auto draining = key::last_ids(catalog.list(key::kDraining));
  std::vector<Member> found;
  for (const Entry& entry : catalog.list(key::kNodes)) {
    auto record = protocol::decode<protocol::NodeRecord>(entry.value);
    const std::uint64_t id = record.node.id;
    found.push_back({std::move(record), alive.contains(id), draining.contains(id)});
  }
  return found;
}

}  // namespace

Roster::Roster(Catalog& catalog) : Roster(list_members(catalog)) {}

Roster::Roster(std::vector<Member> members) : members_(std::move(members)) {
  std::sort(members_.begin(), members_.end(), [](const Member& a, const Member& b) {
    return a.record.node.address < b.record.node.address;
  });
  for (std::size_t i = 0; i < members_.size(); ++i) index_[members_[i].record.node.id] = i;
}

const Member* Roster::find(std::uint64_t node) const {
  const auto found = index_.find(node);
  return found == index_.end() ? nullptr : &members_[found->second];
}

bool Roster::is_up(std::uint64_t node) const {
  const Member* member = find(node);
  return member != nullptr && member->up;
}

unsigned Roster::count_up(const protocol::Column& column) const {
  return std::count_if(column.slabs.begin(), column.slabs.end(),
                       [&](const auto& slab) { return slab.is_current() && is_up(slab.node.id); });
}

void join(Catalog& catalog, const protocol::NodeRecord& record, Duration timeout) {
  for (const Member& member : list_members(catalog)) {
    const protocol::NodeRef& old = member.record.node;
    const bool is_old_host = member.record.hosts_catalog && record.hosts_catalog;
    if (is_old_host && old.address != record.node.address) {
      log::warning(
          "the catalog was at {} before, and the nodes that joined there cannot find it at {}",
          old.address, record.node.address);
    }
    if (is_old_host || old.address == record.node.address) leave(catalog, old.id);
  }
  enlist(catalog, record, timeout);
  // Afterwards, so that of two nodes that join at once, one sees both.
  const Roster roster(catalog);
  if (Placer(roster, 0).has_domains()) catalog.commit({.puts = {{key::kDomains, ""}}});
}

void enlist(Catalog& catalog, const protocol::NodeRecord& record, Duration timeout) {
  const auto lifetime = static_cast<std::uint64_t>(timeout / 1ms);
  Transaction change{.puts = {{key::node(record.node.id), encode(record)},
                              {key::alive(record.node.id), "", lifetime},
                              {key::kMembers, ""}}};
  if (const auto mark = catalog.get(key::draining(record.node.id)))
    change.puts.push_back({mark->key, mark->value});
  catalog.commit(change);
}

void leave(Catalog& catalog, std::uint64_t node) {
  Transaction farewell{.puts = {{key::kMembers, ""}},
                       .erases = {key::node(node), key::alive(node), key::awaited(node)}};
  // One that is only silent must come back drained.
  const auto mark = catalog.get(key::draining(node));
  if (mark) farewell.puts.push_back({mark->key, mark->value, kDrainMemory / 1ms});
  catalog.commit(farewell);
  Transaction change;
  for (const Entry& entry : catalog.list(key::reviews(node))) {
    change.erases.push_back(entry.key);
    if (change.erases.size() == 1000) catalog.commit(std::exchange(change, {}));
  }
  if (!change.erases.empty()) catalog.commit(change);
}

}  // namespace farspan::control
