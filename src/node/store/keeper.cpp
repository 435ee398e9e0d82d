#include "node/store/keeper.hpp"

#include <deque>

#include "base/log.hpp"
#include "control/keys.hpp"
#include "control/stores.hpp"

namespace farspan::node {
namespace {

using protocol::ValueFacts;
using protocol::ValueRequest;

constexpr Duration kKeeperPeriod = 250ms;
/// A handle may go on putting for a moment after its store's removal.
constexpr Duration kListingPeriod = 10s;
/// For clients to learn of a drain: a heartbeat, and then their own look.
constexpr Duration kDrainNotice = 2500ms;
constexpr std::size_t kValuesAtOnce = 256;
constexpr std::size_t kPartsAtOnce = 64;

/// Puts to other nodes, several at a time. A value is removed here once they have all ended.
class Shipment {
 public:
  Shipment(StoreTable& table, control::Fleet& fleet) : table_(table), fleet_(fleet) {}

  void send(ValueRequest value, const std::vector<protocol::NodeRef>& nodes) {
    const std::uint64_t size = value.size > protocol::kMaxEntryBytes ? 0 : value.size;
    for (value.offset = 0; !nodes.empty() && (value.offset == 0 || value.offset < size);
         value.offset += protocol::kMaxPutBytes) {
      value.bytes = std::min<std::uint64_t>(size - value.offset, protocol::kMaxPutBytes);
      const auto payload = read(value);
      if (!payload) break;
      for (const protocol::NodeRef& node : nodes) {
        if (steps_.size() >= kPartsAtOnce) end_step();
        steps_.push_back({fleet_.send(node, protocol::Type::value_put, *payload), {}});
      }
    }
    value.query = ValueRequest::Query::remove;
    steps_.push_back({{}, value});
  }

  void finish() {
    while (!steps_.empty()) end_step();
  }

 private:
  struct Step {
    /// Unless this is valid, the step is a removal.
    std::future<std::string> reply;
    ValueRequest removal;
  };

  /// Nothing if it has gone, or the disk has lost it.
  std::optional<std::string> read(const ValueRequest& part) {
    std::string payload(reinterpret_cast<const char*>(&part), sizeof part);
    if (part.bytes == 0) return payload;
    const StoreTable::Found found = table_.get(part);
    if (found.sums.empty()) return std::nullopt;
    payload += found.sums;
    payload.resize(payload.size() + part.bytes);
    try {
      table_.copy(found, part,
                  reinterpret_cast<std::byte*>(payload.data() + payload.size() - part.bytes));
    } catch (const Error&) {
      return std::nullopt;
    }
    return payload;
  }

  void end_step() {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    ValueFacts unused;
    if (!step.reply.valid()) return table_.ask({&step.removal, 1}, &unused);
    try {
      step.reply.get();
    } catch (const Error& error) {
      // A node with no room would have evicted it too.
      if (error.code() != ErrorCode::no_space) throw;
    }
  }

  StoreTable& table_;
  control::Fleet& fleet_;
  std::deque<Step> steps_;
};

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
  } else if (Clock::now() - *drained_since_ >= kDrainNotice && !table_.is_empty()) {
    hand_over();
  }
  return kKeeperPeriod;
}

void StoreKeeper::drop_removed() {
  // These first: each was in the catalog before it was here.
  std::vector<std::uint64_t> ids = table_.store_ids();
  if (ids.empty()) return;
  for (const protocol::StoreRecord& store : control::list_stores(catalog_))
    std::erase(ids, store.id);
  for (const std::uint64_t id : ids) table_.drop_store(id);
  if (!ids.empty()) heartbeat_.report();
}

/// For a second at most, so that it notices when the pool changes.
void StoreKeeper::hand_over() {
  drop_removed();
  const control::Roster roster(catalog_);
  const control::Member* self = roster.find(self_);
  if (self == nullptr || !self->is_draining) return;
  std::map<std::uint64_t, Heirs> heirs;
  for (const protocol::StoreRecord& store : control::list_stores(catalog_)) {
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
