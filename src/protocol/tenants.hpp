#pragma once

#include "protocol/records.hpp"

/// A tenant in the catalog, and the administrator's requests about it.
namespace farspan::protocol {

inline constexpr std::uint32_t kMaxWeight = 1000;
/// Of one tenant's tokens, this many work at a time.
inline constexpr std::size_t kMaxTokens = 16;

/// A token that has not been revoked. It has no key: nodes derive that.
struct TokenRecord {
  std::uint64_t number = 0;
  /// As in TokenInfo.
  std::uint64_t issued = 0;
  std::uint64_t expires = 0;
  /// TenantRequest::id of the request that made it.
  std::uint64_t request = 0;

  [[nodiscard]] bool works_at(std::uint64_t time) const { return expires == 0 || time < expires; }

  void fields(auto& field) {
    field("number", number);
    field("issued", issued);
    field("expires", expires);
    field("request", request);
  }
};

/// It is never removed, so a name never passes to another.
struct TenantRecord {
  std::uint32_t version = kRecordVersion;
  std::string name{};
  /// 0 is no limit.
  std::uint64_t quota = 0;
  std::uint32_t weight = 1;
  /// The number of the latest token.
  std::uint64_t issued = 0;
  std::vector<TokenRecord> tokens{};

  void fields(auto& field) {
    field("version", version);
    field("name", name);
    field("quota", quota);
    field("weight", weight);
    field("issued", issued);
    field("tokens", tokens);
  }
};

struct TenantRequest {
  /// The numbers cross the wire.
  enum class Action { change = 0, add = 1, rotate = 2, revoke = 3 };

  Action action{};
  std::string name{};
  /// Random, so that a request that is repeated issues one token.
  std::uint64_t id = 0;
  bool has_quota = false;
  std::uint64_t quota = 0;
  /// 0 leaves it.
  std::uint32_t weight = 0;
  std::uint64_t grace_seconds = 0;
  /// The one to revoke, or 0 for all.
  std::uint64_t token = 0;
  /// As in RegionRequest.
  std::uint64_t pool = 0;

  void fields(auto& field) {
    field("action", action);
    field("name", name);
    field("id", id);
    field("has_quota", has_quota);
    field("quota", quota);
    field("weight", weight);
    field("grace_seconds", grace_seconds);
    field("token", token);
    field("pool", pool);
  }
};

struct TenantReply {
  /// Empty unless one has been issued.
  std::string token{};

  void fields(auto& field) { field("token", token); }
};

}  // namespace farspan::protocol
