#include "node/store/keeper.hpp"

#include "base/log.hpp"
#include "control/keys.hpp"
#include "control/stores.hpp"
#include "node/store/shipment.hpp"

namespace farspan::node {
namespace {

using protocol::ValueRequest;

constexpr Duration kKeeperPeriod = 250ms;
/// A handle may go on putting for a moment after its store's removal.
constexpr Duration kListingPeriod = 10s;
constexpr std::size_t kValuesAtOnce = 256;

}  // namespace

void StoreKeeper::start() {
  routine_.start([this] { return round(); });
}

Duration StoreKeeper::round() {
  const auto tables = hall_.tables();
  for (const auto& [tenant, table] : tables) table->tidy();
  // A tenant that has just come may be owed some of the disk.
  if (tables.size() > 1) hall_.give_way();
  const Heartbeat::News news = heartbeat_.news();
  if (news.members != seen_members_ || Clock::now() >= list_at_) {
    drop_removed();
    seen_members_ = news.members;
    list_at_ = Clock::now() + kListingPeriod;
  }
  if (!news.is_draining) {
    drained_since_.reset();
  } else if (!drained_since_) {
    drained_since_ = Clock::now();
  } else if (Clock::now() - *drained_since_ >= Heartbeat::kNoticeTime && !hall_.is_empty()) {
    hand_over();
  }
  return kKeeperPeriod;
}

std::vector<protocol::StoreRecord> StoreKeeper::drop_removed() {
  // These first: each was in the catalog before it was here.
  std::map<std::pair<std::string, std::uint64_t>, StoreTable*> held;
  for (const auto& [tenant, table] : hall_.tables()) {
    for (const std::uint64_t id : table->store_ids()) held[{tenant->name, id}] = table;
  }
  if (held.empty()) return {};
  std::vector<protocol::StoreRecord> stores = control::list_stores(catalog_);
  for (const protocol::StoreRecord& store : stores) held.erase({store.tenant, store.id});
  for (const auto& [store, table] : held) {
    table->drop_store(store.second);
    table->tidy();  // So that its share of the disk is the other tenants' at once.
  }
  if (!held.empty()) heartbeat_.report();
  return stores;
}

/// For a second at most, so that it notices when the pool changes.
void StoreKeeper::hand_over() {
  const std::vector<protocol::StoreRecord> stores = drop_removed();
  const control::Roster roster(catalog_);
  const control::Member* self = roster.find(self_);
  if (self == nullptr || !self->is_draining) return;
  std::map<std::uint64_t, Heirs> heirs;
  for (const protocol::StoreRecord& store : stores) {
    const protocol::StoreReply reply = describe(store, roster);
    heirs.emplace(store.id, Heirs{reply, protocol::Owners(reply)});
  }
  for (const auto end = Clock::now() + 1s; Clock::now() < end && routine_.sleep_until({});) {
    bool has_more = false;
    for (const auto& [tenant, table] : hall_.tables())
      has_more |= hand_over_some(*tenant, *table, heirs);
    if (!has_more) break;
  }
  heartbeat_.report();
  if (!hall_.is_empty()) routine_.wake();
}

bool StoreKeeper::hand_over_some(const Tenant& tenant, StoreTable& table,
                                 const std::map<std::uint64_t, Heirs>& heirs) {
  const std::vector<ValueRequest> values = table.coldest(kValuesAtOnce);
  Shipment shipment(table, tenant.id, bulk_);
  for (const ValueRequest& value : values) {
    const auto known = heirs.find(value.store);
    if (known == heirs.end() || !routine_.sleep_until({})) break;
    const auto& [reply, owners] = known->second;
    // To all, since one that should have a copy may have restarted.
    std::vector<protocol::NodeRef> nodes;
    for (const std::uint32_t place : owners.now(value.digest.route))
      nodes.push_back(reply.nodes[place].node);
    shipment.send(value, nodes);
  }
  shipment.finish();
  return !values.empty();
}

}  // namespace farspan::node
