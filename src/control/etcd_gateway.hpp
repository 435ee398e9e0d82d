#pragma once

#include <atomic>
#include <mutex>

#include "base/descriptor.hpp"
#include "control/etcd_messages.hpp"
#include "control/http_client.hpp"

namespace farspan::control::etcd {

[[noreturn]] void fail_away(std::string_view cause);

/// Takes requests to whichever member of an etcd cluster works. Thread-safe.
class Gateway {
 public:
  explicit Gateway(const EtcdOptions& options);

  /// Tries the members in turn, so the request may be carried out more than once. The reply is a
  /// success, or a refusal that any member would give. Throws `unavailable` if there is none by the
  /// deadline, and `invalid_argument` if no member is usable with these options.
  Reply send(const Request& request, Clock::time_point deadline);

  /// Waits a moment before something is tried again. Throws after `cancel_all`.
  void pause() const;
  void cancel_all();

 private:
  /// What one request has learnt about one member.
  struct Tries {
    HttpResult::Kind last = HttpResult::Kind::unreachable;
    std::string cause;
    int silences = 0;
  };

  std::optional<Reply> try_member(std::size_t member, const Request& request,
                                  Clock::time_point deadline, Tries& tries);
  HttpResult post(const std::string& url, const std::string& body, const HttpLimits& limits);
  bool is_same_cluster(const std::string& cluster);
  void check_cancelled() const;
  [[nodiscard]] std::string describe(const std::vector<Tries>& members) const;

  const std::vector<std::string> urls_;
  const TlsFiles tls_;
  /// The member to try first.
  std::atomic<std::size_t> favourite_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  Bell cancelled_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<HttpClient>> idle_;  // Guarded by `mutex_`.
  std::string cluster_;                            // Guarded by `mutex_`.
};

}  // namespace farspan::control::etcd
