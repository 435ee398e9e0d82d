#include "client/store/roll.hpp"

#include "base/fail.hpp"
#include "client/pool.hpp"
#include "protocol/encoding.hpp"

namespace farspan::client {
namespace {

protocol::StoreReply ask_about(Pool& pool, const protocol::StoreRequest& request,
                               Deadline deadline) {
  return protocol::decode<protocol::StoreReply>(
      pool.session().call(protocol::Type::store_open, request, deadline));
}

}  // namespace

Roll::Roll(Pool& pool, const protocol::StoreReply& reply, const Roll* earlier) : owners_(reply) {
  std::map<std::uint64_t, std::shared_ptr<Keeper>> known;
  for (std::size_t i = 0; earlier != nullptr && i < earlier->keepers_.size(); ++i)
    known[earlier->keepers_[i]->id] = earlier->keepers_[i];
  for (const protocol::StoreNode& each : reply.nodes) {
    Peer& peer = pool.peer(each.node, true);
    const auto& same = known[each.node.id];
    keepers_.push_back(same && &same->peer == &peer ? same
                                                    : std::make_shared<Keeper>(each.node.id, peer));
    is_leaving_.push_back(each.is_leaving);
    has_leavers_ |= each.is_leaving;
  }
}

Keepers Roll::owners(std::uint64_t route) const {
  Keepers found;
  for (const std::uint32_t place : owners_.now(route))
    found.nodes.at(found.count++) = keepers_[place].get();
  return found;
}

Keepers Roll::holders(std::uint64_t route) const {
  if (!has_leavers_) return owners(route);
  Keepers found;
  for (const std::uint32_t place : owners_.before(route)) {
    if (is_leaving_[place]) found.nodes.at(found.count++) = keepers_[place].get();
  }
  found.leaving = found.count;
  for (const std::uint32_t place : owners_.now(route))
    found.nodes.at(found.count++) = keepers_[place].get();
  return found;
}

Directory::Directory(Pool& pool, const protocol::StoreRequest& request, const OptionalKey& key,
                     Deadline deadline)
    : Directory(pool, ask_about(pool, request, deadline), key) {}

Directory::Directory(Pool& pool, const protocol::StoreReply& reply, const OptionalKey& key)
    : pool_(pool),
      record_(reply.store),
      cipher_(unlock_store(key, record_.key_check, record_.id)),
      roll_(std::make_shared<Roll>(pool, reply, nullptr)) {}

std::shared_ptr<const Roll> Directory::roll() const {
  const std::lock_guard lock(mutex_);
  return roll_;
}

void Directory::keep_up(std::uint64_t members) {
  if ((is_in_doubt_.exchange(false) || members != members_) && revise()) members_ = members;
}

bool Directory::revise() {
  std::shared_ptr<const Roll> known = roll();
  if (!known) return true;
  try {
    known =
        std::make_shared<Roll>(pool_, ask_about(pool_, {record_}, Clock::now() + 2s), known.get());
  } catch (const std::exception&) {
    const Error error = current_error();
    log::debug("cannot look at {}: {}", protocol::describe_store(record_.name), error.what());
    if (error.code() != ErrorCode::not_found) return false;
    known.reset();
  }
  const std::lock_guard lock(mutex_);
  if (roll_) roll_.swap(known);
  return true;
}

}  // namespace farspan::client
