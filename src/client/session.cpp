#include "client/session.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "protocol/encoding.hpp"
#include "transport/patience.hpp"

namespace farspan::client {
namespace {

using protocol::RegionReply;
using protocol::RegionRequest;
using protocol::Type;

constexpr Duration kRetryPause = 250ms;
/// How many nodes one call goes to, one after another.
constexpr unsigned kTries = 3;

/// What a node that answers pings may take over a request: its own waits for other nodes, and
/// reserving memory, which can take seconds a GiB.
Duration allowance(Type type, std::uint64_t size) {
  const bool reserves = type == Type::create || type == Type::grow;
  return 30s + 20s * static_cast<int>(reserves ? divide_up(std::min(size, 1024_TiB), 1_GiB) : 0);
}

}  // namespace

Session::Presence::Presence(Session& session) : session_(session) {
  const std::lock_guard lock(session_.mutex_);
  if (session_.presences_++ == 0) session_.beat_by(Clock::now() + session_.interval_);
}

Session::Presence::~Presence() {
  const std::lock_guard lock(session_.mutex_);
  --session_.presences_;
}

Session::Session(std::vector<transport::Endpoint> nodes, Duration timeout, transport::Access access)
    : timeout_(timeout),
      has_credential_(access.credential != nullptr),
      caller_({.timeout = timeout,
               .pings = true,
               .outlasts_partitions = true,
               .on_disconnect =
                   [this] {
                     // The node takes this for our death unless it hears from us soon.
                     ++generation_;
                     heart_.fire_by(Clock::now());
                   },
               .access = std::move(access)}),
      contacts_(caller_, std::move(nodes), [this] {
        ++generation_;
        beat_by(Clock::now());
      }) {
  try {
    contact_.id = transport::allowing_for_start(timeout, [this] { return find_node({}); }).node;
    contact_.address = contacts_.current()->name;
  } catch (const Error&) {
    caller_.shut_down();
    throw;
  }
}

Session::~Session() {
  // It is enough that these reach the socket: a frozen node will find them when it thaws.
  std::vector<std::future<std::string>> replies;
  for (const RegionRequest& request : leftovers()) {
    replies.push_back(caller_.start(*contacts_.current(),
                                    {Type::release, sign(request), Clock::now() + kRetryPause}));
  }
  for (const auto& reply : replies) reply.wait();
  caller_.shut_down();
}

std::vector<RegionRequest> Session::leftovers() {
  std::vector<RegionRequest> requests;
  const std::lock_guard lock(mutex_);
  // Whether writes were torn is no longer known, and settling those that were not does no harm.
  requests.reserve(unreleased_.size());
  for (const auto& [lease, undo] : unreleased_) {
    requests.push_back({.lease = lease, .undo = undo, .torn = !undo});
  }
  return requests;
}

RegionReply Session::find_node(Deadline deadline) {
  RegionReply reply = contacts_.find(deadline);
  const std::lock_guard lock(mutex_);
  interval_ = std::chrono::milliseconds(std::max<std::uint64_t>(reply.heartbeat_ms, 1));
  return reply;
}

std::string Session::sign(RegionRequest request) {
  request.pool = contacts_.pool();
  request.session = id_;
  request.generation = generation_;
  request.step = ++steps_;
  return encode(request);
}

std::string Session::call_until_answered(Type type, const Compose& compose, Duration allowed,
                                         Deadline deadline) {
  // Finding a live node first spares most requests being sent twice.
  if (contacts_.has_choice()) find_node(deadline);
  for (unsigned tries = 0;; ++tries) {
    const std::uint64_t generation = generation_;
    transport::Caller::Request request{type, compose(tries)};
    request.limit = deadline.time().value_or(Clock::now() + timeout_ + allowed);
    request.patient = !deadline.time();
    const bool may_repeat = tries + 1 < kTries;
    try {
      if (auto reply = contacts_.call(std::move(request), may_repeat)) return *reply;
    } catch (const Error& error) {
      // A node hangs up when a token ends. The next connection has a newer one, or is told why not.
      const bool was_cut = error.code() == ErrorCode::unavailable && generation_ != generation;
      if (!was_cut || !has_credential_ || !may_repeat) throw;
    }
  }
}

std::string Session::call(Type type, const RegionRequest& request, Deadline deadline) {
  return call_until_answered(
      type, [&](unsigned /*tries*/) { return sign(request); }, allowance(type, request.size),
      deadline);
}

std::string Session::call_in_pool(Type type, auto request, Deadline deadline) {
  request.pool = contacts_.pool();
  return call_until_answered(
      type, [&](unsigned /*tries*/) { return encode(request); }, allowance(type, 0), deadline);
}

std::string Session::call(Type type, protocol::DrainRequest request, Deadline deadline) {
  return call_in_pool(type, std::move(request), deadline);
}

std::string Session::call(Type type, protocol::StoreRequest request, Deadline deadline) {
  return call_in_pool(type, std::move(request), deadline);
}

std::string Session::call(Type type, protocol::TenantRequest request, Deadline deadline) {
  return call_in_pool(type, std::move(request), deadline);
}

std::string Session::call(Type type, protocol::ActivityRequest request, Deadline deadline) {
  return call_in_pool(type, request, deadline);
}

std::future<std::string> Session::ask(const protocol::NodeRef& node,
                                      transport::Caller::Request request) {
  const Duration left = std::clamp<Duration>(request.limit - Clock::now(), 0s, timeout_);
  return caller_.start(transport::Endpoint::tcp(node.address, node.id, left), std::move(request));
}

std::string Session::acquire(Type type, RegionRequest& request, Deadline deadline) {
  const auto compose = [&](unsigned /*tries*/) {
    if (request.lease != 0) undo_later(std::exchange(request.lease, 0));
    // Otherwise this try could run into what an earlier one left.
    release_leftovers(deadline);
    request.lease = random_id();
    return sign(request);
  };
  try {
    return call_until_answered(type, compose, allowance(type, request.size), deadline);
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    const bool was_refused = code == ErrorCode::not_found || code == ErrorCode::busy ||
                             code == ErrorCode::already_exists || code == ErrorCode::no_space ||
                             code == ErrorCode::denied;
    if (!was_refused && request.lease != 0) undo_later(request.lease);
    throw;
  }
}

void Session::release_leftovers(Deadline deadline) {
  for (const RegionRequest& request : leftovers()) {
    call(Type::release, request, deadline);
    const std::lock_guard lock(mutex_);
    unreleased_.erase(request.lease);
  }
}

void Session::release(std::uint64_t lease, bool torn, Deadline deadline) {
  try {
    call(Type::release, RegionRequest{.lease = lease, .torn = torn}, deadline);
  } catch (const Error&) {
    release_later(lease, false);
    throw;
  }
}

/// By its id, so that a request that is repeated or late cannot remove a successor of that name.
void Session::remove(std::string_view name, Deadline deadline) {
  const std::string opened = call(Type::open, RegionRequest{.name = std::string(name)}, deadline);
  const RegionRequest request{.region = protocol::decode<RegionReply>(opened).region.id};
  bool is_repeated = false;
  const auto compose = [&](unsigned tries) {
    is_repeated = tries != 0;
    return sign(request);
  };
  try {
    call_until_answered(Type::remove, compose, allowance(Type::remove, 0), deadline);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || !is_repeated) throw;
  }
}

void Session::release_later(std::uint64_t lease, bool undo) {
  const std::lock_guard lock(mutex_);
  unreleased_.emplace(lease, undo);
  beat_by(Clock::now());
}

void Session::beat_by(Clock::time_point time) {
  caller_.loop().post([this, time] { heart_.fire_by(time); });
}

void Session::beat() {
  std::unique_lock lock(mutex_);
  if (presences_ == 0 && unreleased_.empty()) return;
  const Duration interval = interval_;
  lock.unlock();

  const auto node = contacts_.current();
  transport::Caller::Request request{Type::attach, sign({})};
  // The lease must not run out while a frozen node is waited for.
  if (contacts_.has_choice()) request.limit = Clock::now() + std::max<Duration>(interval, 1s);
  caller_.start(*node, request, [this, node, interval](const auto* reply, const auto*) {
    if (reply == nullptr) contacts_.move_on_from(node);
    heart_.fire_by(Clock::now() + (reply == nullptr ? std::min(kRetryPause, interval) : interval));
  });
  for (const RegionRequest& leftover : leftovers()) {
    caller_.start(*node, {Type::release, sign(leftover)},
                  [this, lease = leftover.lease](const auto* reply, const auto*) {
                    const std::lock_guard relock(mutex_);
                    if (reply != nullptr) unreleased_.erase(lease);
                  });
  }
}

}  // namespace farspan::client
