#pragma once

#include "protocol/stores.hpp"
#include "tenancy/fixture.hpp"
#include "tenancy/line.hpp"

namespace farspan::test {

/// For single requests to the first node of a pool with a secret: over its Unix socket where the
/// transport is shm, and otherwise over TCP.
class TenantLines : public Tenants {
 protected:
  /// `who` is a tenant that has been added, "administrator" or "node".
  Line dial(const std::string& who, bool keeps_tls = true) {
    const auto identity = protocol::Identity::parse(who);
    const protocol::Credential credential =
        identity ? protocol::Secret::read(secret).credential(*identity)
                 : protocol::Credential::read_token(folder / who);
    Line line(socket_address(cluster->address(0)), credential, keeps_tls);
    if (GetParam() != Transport::shm) return line;
    return {transport::local_address(line.greeting.node), credential};
  }

  static protocol::RegionRecord record_of(Line& line, const std::string& name) {
    return line
        .ask<protocol::RegionReply>(protocol::Type::open, protocol::RegionRequest{.name = name})
        .region;
  }

  /// Makes it if there is none.
  static std::uint64_t store_id(Line& line, const std::string& name) {
    const protocol::StoreRequest request{.store = {.name = name}, .creates = true};
    return line.ask<protocol::StoreReply>(protocol::Type::store_open, request).store.id;
  }
};

/// Text that a test looks for where it should not be.
inline constexpr std::string_view kMark = "ann's own bytes.";

inline std::string marked(std::size_t size) {
  std::string text;
  while (text.size() < size) text += kMark;
  return text.substr(0, size);
}

inline bool has_mark(std::string_view text) { return text.find(kMark) != std::string_view::npos; }

}  // namespace farspan::test
