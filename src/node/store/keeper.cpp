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
  table_.tidy();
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
  } else if (Clock::now() - *drained_since_ >= Heartbeat::kNoticeTime && !table_.is_empty()) {
    hand_over();
  }
  return kKeeperPeriod;
}

std::vector<protocol::StoreRecord> StoreKeeper::drop_removed() {
  // These first: each was in the catalog before it was here.
  std::vector<std::uint64_t> ids = table_.store_ids();
  if (ids.empty()) return {};
  std::vector<protocol::StoreRecord> stores = control::list_stores(catalog_);
  for (const protocol::StoreRecord& store : stores) std::erase(ids, store.id);
  for (const std::uint64_t id : ids) table_.drop_store(id);
  if (!ids.empty()) heartbeat_.report();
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
    if (!hand_over_some(heirs)) break;
  }
  heartbeat_.report();
  if (!table_.is_empty()) routine_.wake();
}

bool StoreKeeper::hand_over_some(const std::map<std::uint64_t, Heirs>& heirs) {
  const std::vector<ValueRequest> values = table_.coldest(kValuesAtOnce);
  Shipment shipment(table_, bulk_);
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
