#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/system.hpp"
#include "client/contacts.hpp"
#include "protocol/activity.hpp"
#include "protocol/stores.hpp"
#include "protocol/tenants.hpp"

namespace farspan::client {

/// A client's standing with the pool: its control requests, and the heartbeats that keep its leases
/// and scratch regions. When the node that it talks to fails, it goes on with another. Thread-safe.
class Session {
 public:
  /// Heartbeats go out while one of these exists.
  class Presence {
   public:
    explicit Presence(Session& session);
    Presence(const Presence&) = delete;
    Presence& operator=(const Presence&) = delete;
    ~Presence();

   private:
    Session& session_;
  };

  /// Throws unless one of the nodes answers.
  Session(std::vector<transport::Endpoint> nodes, Duration timeout, transport::Access access);
  ~Session();

  /// The node that answered first.
  [[nodiscard]] const protocol::NodeRef& contact() const { return contact_; }
  /// Another node to turn to.
  void learn(const protocol::NodeRef& node) { contacts_.learn(node); }
  /// Makes sure of a node that answers, and returns what that knows of the pool.
  protocol::RegionReply find_node(Deadline deadline);

  /// Returns the reply's payload. The request may be carried out by several nodes.
  std::string call(protocol::Type type, const protocol::RegionRequest& request, Deadline deadline);
  std::string call(protocol::Type type, protocol::DrainRequest request, Deadline deadline);
  std::string call(protocol::Type type, protocol::StoreRequest request, Deadline deadline);
  std::string call(protocol::Type type, protocol::TenantRequest request, Deadline deadline);
  std::string call(protocol::Type type, protocol::ActivityRequest request, Deadline deadline);
  /// To that node and no other. It may wait to look up a name, but not for the reply.
  [[nodiscard]] std::future<std::string> ask(const protocol::NodeRef& node,
                                             transport::Caller::Request request);

  /// Like `call`, for a request that takes a lease, whose token it puts in `request`. If it fails,
  /// whatever it has done or may yet do is undone in the background.
  std::string acquire(protocol::Type type, protocol::RegionRequest& request, Deadline deadline);

  /// Gives back a lease. If this throws, it keeps trying in the background.
  void release(std::uint64_t lease, bool torn, Deadline deadline);
  /// Undoes the `acquire` of this lease in the background.
  void undo_later(std::uint64_t lease) { release_later(lease, true); }

  void remove(std::string_view name, Deadline deadline);

  /// Makes calls fail, now and later.
  void interrupt() { contacts_.interrupt(); }

 private:
  /// Makes the request for each try.
  using Compose = std::function<std::string(unsigned tries)>;

  std::string call_until_answered(protocol::Type type, const Compose& compose, Duration allowed,
                                  Deadline deadline);
  /// For a request that needs no session.
  std::string call_in_pool(protocol::Type type, auto request, Deadline deadline);
  /// The request, made out in this session's name.
  std::string sign(protocol::RegionRequest request);
  void release_later(std::uint64_t lease, bool undo);
  void release_leftovers(Deadline deadline);
  std::vector<protocol::RegionRequest> leftovers();
  void beat_by(Clock::time_point time);
  void beat();

  const Duration timeout_;
  const bool has_credential_;
  const std::uint64_t id_ = random_id();
  protocol::NodeRef contact_;
  std::atomic<std::uint64_t> generation_{1};
  std::atomic<std::uint64_t> steps_{0};

  std::mutex mutex_;
  std::size_t presences_ = 0;  // This group is guarded by `mutex_`.
  Duration interval_{};
  std::map<std::uint64_t, bool> unreleased_;  // Leases, and whether to undo them.

  transport::Caller caller_;
  Contacts contacts_;
  transport::Loop::Timer heart_{caller_.loop(), [this] { beat(); }};
};

}  // namespace farspan::client
