#include "control/etcd_gateway.hpp"

#include <poll.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "control/etcd_options.hpp"

namespace farspan::control::etcd {
namespace {

using Kind = HttpResult::Kind;

/// How long a member may be silent. It gets this much more on each further try, so that a slow
/// cluster still gets work done.
constexpr Duration kPatience = 1s;
/// How long to go on while no member even accepts a connection.
constexpr Duration kPatienceWithNobody = 1s;
constexpr Duration kPause = 50ms;
constexpr std::size_t kMostIdleClients = 32;
/// Makes a member without a leader say so, instead of waiting for one.
constexpr const char* kNeedsLeader = "Grpc-Metadata-hasleader: true";
constexpr const char* kNoUsers =
    "; Farspan cannot log in as a user, so run `etcdctl auth disable` and admit clients with "
    "--client-cert-auth";

/// Whether another member, or the same one later, may answer otherwise.
bool is_passing(const Reply& reply) {
  // gRPC's cancelled, unknown, deadline exceeded, aborted, internal and unavailable.
  for (const int code : {1, 2, 4, 10, 13, 14}) {
    if (reply.error_code == code) return true;
  }
  // From etcd 3.6 on, the last two have the code of a refusal that every member would give.
  for (const char* words :
       {"too many requests", "not leader", "not supported for learner", "not capable"}) {
    if (reply.error.ends_with(words)) return true;
  }
  return false;
}

}  // namespace

void fail_away(std::string_view cause) {
  fail(ErrorCode::unavailable, "the catalog is away: {}", cause);
}

Gateway::Gateway(const EtcdOptions& options)
    : urls_(member_urls(options)), tls_(tls_files(options)) {
  idle_.push_back(std::make_unique<HttpClient>(tls_, kNeedsLeader));
}

Reply Gateway::send(const Request& request, Clock::time_point deadline) {
  std::vector<Tries> members(urls_.size());
  const auto count = [&](Kind kind) -> std::size_t {
    return std::ranges::count(members, kind, &Tries::last);
  };
  Clock::time_point hoped_at = Clock::now();
  for (const std::size_t first = favourite_;; pause()) {
    for (std::size_t turn = 0; turn < urls_.size(); ++turn) {
      const std::size_t member = (first + turn) % urls_.size();
      if (members[member].last == Kind::misconfigured) continue;
      if (Clock::now() >= deadline) fail_away(describe(members));
      if (auto reply = try_member(member, request, deadline, members[member])) {
        if (member != first && favourite_.exchange(member) != member) {
          log::info("now using etcd at {}; {}: {}", urls_[member], urls_[first],
                    members[first].cause);
        }
        return std::move(*reply);
      }
    }
    if (count(Kind::misconfigured) == members.size()) {
      fail(ErrorCode::invalid_argument, "cannot use etcd: {}", describe(members));
    }
    if (count(Kind::answered) + count(Kind::silent) > 0) hoped_at = Clock::now();
    if (Clock::now() - hoped_at > kPatienceWithNobody) fail_away(describe(members));
  }
}

std::optional<Reply> Gateway::try_member(std::size_t member, const Request& request,
                                         Clock::time_point deadline, Tries& tries) {
  check_cancelled();
  const HttpResult result = post(urls_[member] + request.path, request.body,
                                 {kPatience * (1 + tries.silences), deadline, cancelled_.fd()});
  tries.last = result.kind;
  if (result.kind != Kind::answered) {
    check_cancelled();
    // A try that the deadline cut short says less than the one before it.
    if (tries.cause.empty() || Clock::now() < deadline) tries.cause = result.text;
    if (result.kind == Kind::silent) ++tries.silences;
    return std::nullopt;
  }
  std::optional<Reply> reply = parse_reply(result.text);
  if (!reply) {
    tries.cause = fmt::format("HTTP status {} with {}", result.status, quote(trim(result.text)));
    // A load balancer says 5xx while its members are away.
    if (result.status >= 500 && result.status != 501) return std::nullopt;
    tries.last = Kind::misconfigured;
    tries.cause +=
        result.text.starts_with("CommonName of client")
            ? kNoUsers
            : "; this is not the client port of etcd 3.4 or later, with enable-grpc-gateway";
  } else if (is_passing(*reply)) {
    tries.cause = printable(reply->error);
  } else if (reply->error.ends_with("user name is empty")) {
    tries.last = Kind::misconfigured;
    tries.cause = printable(reply->error) + kNoUsers;
  } else if (reply->error_code == 0 && !is_same_cluster(reply->cluster)) {
    tries.last = Kind::misconfigured;
    tries.cause = "it is of another cluster than the one that answered first";
  } else {
    return reply;
  }
  return std::nullopt;
}

HttpResult Gateway::post(const std::string& url, const std::string& body,
                         const HttpLimits& limits) {
  std::unique_ptr<HttpClient> client;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    client = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!client) client = std::make_unique<HttpClient>(tls_, kNeedsLeader);
  HttpResult result = client->post(url, body, limits);
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMostIdleClients) idle_.push_back(std::move(client));
  return result;
}

bool Gateway::is_same_cluster(const std::string& cluster) {
  const std::lock_guard lock(mutex_);
  if (cluster_.empty()) cluster_ = cluster;
  return cluster_ == cluster;
}

std::string Gateway::describe(const std::vector<Tries>& members) const {
  std::string text;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const std::string& cause = members[i].cause;
    text += fmt::format("{}{} ({})", i == 0 ? "" : ", ", urls_[i],
                        cause.empty() ? "no time was left to ask it" : cause);
  }
  return text;
}

void Gateway::pause() const {
  pollfd cancel{cancelled_.fd(), POLLIN, 0};
  poll(&cancel, 1, kPause / 1ms);
  check_cancelled();
}

void Gateway::check_cancelled() const {
  if (is_cancelled_) fail_away("this node is stopping");
}

void Gateway::cancel_all() {
  is_cancelled_ = true;
  cancelled_.ring();
}

}  // namespace farspan::control::etcd
