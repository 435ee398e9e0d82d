#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "control/catalog.hpp"

/// Requests to etcd's JSON gateway and its replies, as pure functions.
namespace farspan::control::etcd {

using Lease = std::int64_t;

struct Request {
  const char* path = "";
  std::string body{};
  /// Whether its reply reflects every change that had been answered before it was sent.
  bool is_linearizable = false;
};

/// What Farspan needs from a reply of any kind.
struct Reply {
  /// etcd's words if it refused, and gRPC's code for that. The other fields are then unset.
  std::string error{};
  int error_code = 0;

  std::string cluster{};
  std::int64_t revision = 0;
  /// The keys that were read, and the lease of each or 0.
  std::vector<Entry> entries{};
  std::vector<Lease> leases{};
  bool has_more = false;
  /// The lease that was granted or kept alive, or 0 if it is gone.
  Lease lease = 0;
  /// Whether a commit's conditions held, if this try was the one to test them.
  std::optional<bool> held{};
};

/// Nothing if `body` is not from etcd.
std::optional<Reply> parse_reply(const std::string& body);

Request get_request(const std::string& key);
/// A get that the member answers from its own copy, which may lag.
Request glance_request(const std::string& key);
/// The first `limit` keys from `first` to before `end`. Revision 0 is the latest.
Request range_request(const std::string& first, const std::string& end, int limit,
                      std::int64_t revision);
Request grant_request(std::uint64_t seconds);
Request keep_alive_request(Lease lease);

/// A key that records that a commit has been decided, so that it can be sent again safely. Once the
/// lease has ended, etcd refuses that commit altogether.
struct Receipt {
  std::string key;
  Lease lease = 0;
};

/// The same change with no key named twice, as etcd demands.
Transaction without_repeats(const Transaction& transaction);
/// Does nothing but read the receipt, if that exists. `leases` has one for each put, or 0. Keys get
/// `prefix` in front.
Request commit_request(const std::string& prefix, const Transaction& transaction,
                       const std::vector<Lease>& leases, const Receipt& receipt);
Request receipt_request(const Receipt& receipt);
/// From the reply to either of those: whether the conditions held, if the commit has been decided.
std::optional<bool> outcome(const Reply& reply);

}  // namespace farspan::control::etcd
