#pragma once

#include <functional>
#include <future>
#include <list>
#include <map>
#include <string>

#include "transport/link.hpp"

namespace farspan::transport {

/// Control requests to any number of nodes, over one connection to each. Thread-safe.
class Caller {
 public:
  struct Request {
    protocol::Type type{};
    std::string payload{};
    /// It fails at this time, and also, if `patient`, when the node has been silent for the
    /// timeout.
    Clock::time_point limit = Clock::time_point::max();
    bool patient = true;
    /// Whether it is sent again if its connection breaks.
    bool repeatable = false;
    /// For a request about blocks: its header, and where the reply goes instead of the result.
    protocol::Header header{};
    std::array<std::span<std::byte>, 2> landing{};
  };

  /// Exactly one of its arguments is set. Called on the loop.
  using Callback = std::function<void(const std::string* reply, const Error* error)>;

  explicit Caller(LinkOptions options);
  ~Caller();

  void start(const Endpoint& endpoint, Request request, Callback callback);
  /// The future's `get` throws the failure. It is ready by the request's limits.
  [[nodiscard]] std::future<std::string> start(const Endpoint& endpoint, Request request);
  std::string call(const Endpoint& endpoint, Request request) {
    return start(endpoint, std::move(request)).get();
  }

  /// Fails all requests, present and future. Not on the loop.
  void cancel_all();
  /// Does that and stops the loop, after which nothing may be started. Not on the loop.
  void shut_down();

  [[nodiscard]] Loop& loop() { return loop_; }

 private:
  class Call;

  const LinkOptions options_;
  Loop loop_{"farspan-call", {}};
  // On the loop only.
  std::map<std::pair<std::string, std::uint64_t>, std::unique_ptr<Link>> links_;
  std::list<Call> calls_;
  bool is_cancelled_ = false;

  std::once_flag shut_down_;
};

}  // namespace farspan::transport
