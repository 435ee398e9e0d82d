#include "client/contacts.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "protocol/encoding.hpp"

namespace farspan::client {
namespace {

using protocol::RegionReply;
using transport::Endpoint;

constexpr std::size_t kMaxLearned = 16;
constexpr Duration kLookup = 1s;
/// A node that is working on a request is left only if it ignores a greeting for this long.
constexpr Duration kLongHeadStart = 1s;

/// Whether another node might do better.
bool is_nodes_fault(ErrorCode code) {
  return code == ErrorCode::unavailable || code == ErrorCode::timed_out ||
         code == ErrorCode::lost || code == ErrorCode::cancelled;
}

}  // namespace

Contacts::Contacts(transport::Caller& caller, std::vector<Endpoint> given,
                   std::function<void()> on_change)
    : caller_(caller), on_change_(std::move(on_change)), given_(given.size()) {
  for (Endpoint& node : given) nodes_.push_back(std::make_shared<Endpoint>(std::move(node)));
  current_ = nodes_.front();
}

Contacts::Node Contacts::current() {
  const std::lock_guard lock(mutex_);
  return current_;
}

bool Contacts::has_choice() {
  const std::lock_guard lock(mutex_);
  return nodes_.size() > 1;
}

void Contacts::learn(const protocol::NodeRef& node) {
  const auto is_known = [&] {
    return node.id == current_id_ ||
           std::any_of(nodes_.begin(), nodes_.end(), [&](const Node& other) {
             return other->node == node.id || (other->node == 0 && other->name == node.address);
           });
  };
  std::unique_lock lock(mutex_);
  if (is_known()) return;
  lock.unlock();
  // By its id, since whatever listens there later may belong to another pool.
  auto endpoint = std::make_shared<Endpoint>(Endpoint::tcp(node.address, node.id, kLookup));
  lock.lock();
  if (is_known()) return;
  const auto learned = nodes_.begin() + static_cast<std::ptrdiff_t>(given_);
  auto old = std::find_if(learned, nodes_.end(), [&](auto& n) { return n->name == node.address; });
  if (old == nodes_.end() && nodes_.size() == given_ + kMaxLearned) old = learned;
  if (old != nodes_.end()) nodes_.erase(old);
  nodes_.push_back(std::move(endpoint));
}

void Contacts::move_on_from(const Node& node) {
  const std::lock_guard lock(mutex_);
  if (current_ != node) return;
  auto next = std::find(nodes_.begin(), nodes_.end(), node);
  if (next == nodes_.end() || ++next == nodes_.end()) next = nodes_.begin();
  current_ = *next;
  current_id_ = 0;
}

void Contacts::interrupt() {
  const std::lock_guard lock(mutex_);
  is_interrupted_ = true;
  changed_.notify_all();
}

void Contacts::send(const Node& node, transport::Caller::Request request, const Inbox& inbox) {
  caller_.start(*node, std::move(request), [=, this](const std::string* reply, const Error* error) {
    const std::lock_guard lock(mutex_);
    inbox->push_back(reply != nullptr ? Outcome{node, *reply, {}} : Outcome{node, {}, *error});
    changed_.notify_all();
  });
}

std::optional<Contacts::Outcome> Contacts::receive(const Inbox& inbox, Clock::time_point limit) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, limit, [&] { return is_interrupted_ || !inbox->empty(); }))
    return {};
  if (is_interrupted_) fail(ErrorCode::cancelled, "this process is leaving the pool");
  Outcome outcome = std::move(inbox->front());
  inbox->erase(inbox->begin());
  return outcome;
}

RegionReply Contacts::find(Deadline deadline, Duration head_start) {
  std::vector<Node> order;
  {
    const std::lock_guard lock(mutex_);
    order.push_back(current_);
    std::remove_copy(nodes_.begin(), nodes_.end(), std::back_inserter(order), current_);
  }
  // With no session it only asks who is there.
  transport::Caller::Request greeting{protocol::Type::attach,
                                      encode(protocol::RegionRequest{.pool = pool_})};
  greeting.limit = deadline.time().value_or(greeting.limit);
  greeting.repeatable = true;
  const auto inbox = std::make_shared<std::vector<Outcome>>();
  std::optional<std::pair<Node, RegionReply>> best;
  std::optional<Error> failure;
  for (std::size_t asked = 0, heard = 0; heard < order.size();) {
    const bool asks = asked < order.size();
    if (asks) send(order[asked++], greeting, inbox);
    const Duration wait = asked == 1 ? head_start : kHeadStart;
    const auto outcome =
        receive(inbox, asks || best ? Clock::now() + wait : Clock::time_point::max());
    if (!outcome && !asks) break;
    if (!outcome) continue;
    ++heard;
    if (outcome->error) {
      // The other nodes would only say the same.
      if (failure && failure->code() == ErrorCode::denied) continue;
      if (outcome->error->code() == ErrorCode::denied) failure.reset();
      failure = make_error(outcome->error->code(), "{}{}{}", failure ? failure->what() : "",
                           failure ? "; " : "", outcome->error->what());
      continue;
    }
    auto reply = protocol::decode<RegionReply>(outcome->reply);
    const bool is_good = reply.reaches_catalog;
    if (is_good || !best) best.emplace(outcome->node, std::move(reply));
    if (is_good) break;
  }
  if (!best) throw Error(*failure);
  choose(best->first, best->second);
  return best->second;
}

void Contacts::choose(const Node& node, const RegionReply& reply) {
  {
    const std::lock_guard lock(mutex_);
    pool_ = reply.pool;
    current_id_ = reply.node;
    if (std::exchange(current_, node) != node) on_change_();
  }
  for (const protocol::NodeRef& other : reply.others) learn(other);
}

bool Contacts::has_found_another(const Node& node, Clock::time_point limit, Duration head_start) {
  if (!has_choice() || Clock::now() >= limit) return false;
  try {
    return find(limit, head_start).reaches_catalog && current() != node;
  } catch (const Error&) {
    return false;  // The request's own failure says more.
  }
}

std::optional<std::string> Contacts::call(transport::Caller::Request request, bool may_leave) {
  const Node node = current();
  const Clock::time_point limit = request.limit;
  const auto inbox = std::make_shared<std::vector<Outcome>>();
  send(node, std::move(request), inbox);
  std::optional<Outcome> outcome;
  while (!(outcome = receive(inbox, Clock::now() + kHeadStart))) {
    const Clock::time_point soon = std::min(limit, Clock::now() + 2 * kLongHeadStart);
    if (may_leave && has_found_another(node, soon, kLongHeadStart)) return std::nullopt;
  }
  if (!outcome->error) return std::move(outcome->reply);
  const Clock::time_point soon = std::min(limit, Clock::now() + 2 * kLongHeadStart);
  if (may_leave && is_nodes_fault(outcome->error->code()) &&
      has_found_another(node, soon, kHeadStart)) {
    return std::nullopt;
  }
  throw Error(*outcome->error);
}

}  // namespace farspan::client
