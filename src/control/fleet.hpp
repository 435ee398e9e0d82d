#pragma once

#include <map>
#include <mutex>

#include "base/units.hpp"
#include "protocol/records.hpp"
#include "transport/caller.hpp"

namespace farspan::control {

/// A node's requests to nodes, itself included. Thread-safe.
class Fleet {
 public:
  /// How long another node may be silent before a request to it fails.
  static constexpr Duration kSilence = 3s;

  static constexpr Duration kAllowance = 20s;

  /// With `yields`, its traffic gives way to all other on the network. `secret` may be null.
  explicit Fleet(std::uint64_t self, bool yields = false, const protocol::Secret* secret = nullptr)
      : self_(self),
        caller_({.timeout = kSilence, .pings = true, .yields = yields, .access = access(secret)}) {}

  /// A node that answers pings gets up to `allowed` for the request. An id of 0 accepts any node.
  [[nodiscard]] std::future<std::string> send(const protocol::NodeRef& node, protocol::Type type,
                                              std::string payload, Duration allowed = kAllowance) {
    return send(node, {type, std::move(payload)}, allowed);
  }
  [[nodiscard]] std::future<std::string> send(const protocol::NodeRef& node,
                                              transport::Caller::Request request,
                                              Duration allowed = kAllowance) {
    request.limit = Clock::now() + allowed;
    return caller_.start(endpoint(node), std::move(request));
  }

  /// Fails all requests, present and future.
  void cancel_all() { caller_.cancel_all(); }

 private:
  static transport::Access access(const protocol::Secret* secret) {
    if (secret == nullptr) return {};
    return {[own = secret->credential({protocol::Role::node})] { return own; }, true};
  }

  transport::Endpoint endpoint(const protocol::NodeRef& node) {
    if (node.id == self_) return transport::Endpoint::local(node.address, node.id);
    std::unique_lock lock(mutex_);
    const std::pair key(node.id, node.address);
    if (const auto known = endpoints_.find(key); known != endpoints_.end()) return known->second;
    lock.unlock();
    auto found = transport::Endpoint::tcp(node.address, node.id, kSilence);
    lock.lock();
    if (!found.addresses.empty()) endpoints_.emplace(key, found);
    return found;
  }

  const std::uint64_t self_;
  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, std::string>, transport::Endpoint>
      endpoints_;  // Guarded by `mutex_`.
  transport::Caller caller_;
};

}  // namespace farspan::control
