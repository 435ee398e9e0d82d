#include "control/stores.hpp"

#include "base/system.hpp"
#include "base/text.hpp"
#include "codec/value_sums.hpp"
#include "control/keys.hpp"
#include "control/placement.hpp"
#include "protocol/encoding.hpp"

namespace farspan::control {
namespace {

using protocol::StoreRecord;
using protocol::StoreRequest;

bool serves_stores(const Member& member) {
  return member.up && (!member.is_draining || member.record.store_keys != 0);
}

void check_fit(const StoreRecord& store, const StoreRequest& request) {
  const StoreRecord& wanted = request.store;
  const auto refuse = [](std::string_view what, const std::string& own, const std::string& other) {
    fail(ErrorCode::invalid_argument,
         "it was made with {} {}, and not {}; use another name, or remove the store", what, own,
         other);
  };
  if (wanted.fingerprint != store.fingerprint) {
    refuse("the fingerprint", '"' + printable(store.fingerprint) + '"',
           '"' + printable(wanted.fingerprint) + '"');
  }
  if (wanted.copies != 0 && wanted.copies != store.copies)
    refuse("copies =", std::to_string(store.copies), std::to_string(wanted.copies));
  if (request.has_label && wanted.label != store.label)
    refuse("the label", quote(store.label), quote(wanted.label));
}

/// Nothing if another has made it first.
std::optional<protocol::StoreReply> make_store(Catalog& catalog, const StoreRequest& request) {
  const StoreRecord& wanted = request.store;
  const StoreRecord store{.id = random_id(),
                          .name = wanted.name,
                          .fingerprint = wanted.fingerprint,
                          .copies = std::max(wanted.copies, 1U),
                          .label = wanted.label,
                          .tenant = wanted.tenant,
                          .key_check = wanted.key_check};
  protocol::StoreReply reply = describe(store, Roster(catalog));
  if (reply.nodes.size() < store.copies) {
    fail(ErrorCode::no_space, "it needs {} {}, and the pool has {} up{}", store.copies,
         store.copies == 1 ? "node" : "nodes", reply.nodes.size(),
         store.label.empty() ? "" : " with the label " + quote(store.label));
  }
  const std::string name = key::store(store.tenant, store.name);
  if (!catalog.commit({.conditions = {{name, 0}}, .puts = {{name, encode(store)}}})) return {};
  return reply;
}

}  // namespace

protocol::StoreReply open_store(Catalog& catalog, const StoreRequest& request) {
  check_request(request);
  const std::uint64_t id = request.store.id;
  while (true) {
    const auto entry = catalog.get(key::store(request.store.tenant, request.store.name));
    if (!entry && id == 0) {
      if (!request.creates) fail(ErrorCode::not_found, "the pool has no such store");
      if (auto made = make_store(catalog, request)) return *made;
      continue;
    }
    const auto store = entry ? protocol::decode<StoreRecord>(entry->value) : StoreRecord();
    if (id != 0 && store.id != id) fail(ErrorCode::not_found, "it has been removed");
    if (id == 0) check_fit(store, request);
    return describe(store, Roster(catalog));
  }
}

void remove_store(Catalog& catalog, const StoreRequest& request) {
  check_request(request);
  const std::string name = key::store(request.store.tenant, request.store.name);
  if (!catalog.get(name)) fail(ErrorCode::not_found, "the pool has no such store");
  catalog.commit({.puts = {{key::kMembers, ""}}, .erases = {name}});
}

std::vector<StoreRecord> list_stores(Catalog& catalog) {
  std::vector<StoreRecord> stores;
  for (const Entry& entry : catalog.list(key::kStores))
    stores.push_back(protocol::decode<StoreRecord>(entry.value));
  return stores;
}

protocol::StoreReply describe(const StoreRecord& store, const Roster& roster) {
  protocol::StoreReply reply{store, {}};
  for (const Member& member : roster.members()) {
    const protocol::NodeRecord& node = member.record;
    if (!serves_stores(member) || !has_label(node, store.label)) continue;
    reply.nodes.push_back({node.node, node.ram_bytes(),
                           node.zone.empty() ? node.machine : node.zone, member.is_draining});
  }
  return reply;
}

std::uint64_t digest_members(const Roster& roster) {
  std::string text;
  for (const Member& member : roster.members()) {
    if (serves_stores(member))
      text += key::id(member.record.node.id) + (member.is_draining ? "-" : "+");
  }
  return codec::name_entry(0, text).seed;
}

}  // namespace farspan::control
