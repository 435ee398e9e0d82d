#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

/// Who a caller is, and the keys that prove it. docs/security.md has the scheme. No message that
/// these throw shows any of a secret or a token.
namespace farspan::protocol {

/// The administrator's own regions and stores are this tenant's, as are all in a pool with no
/// secret.
inline constexpr const char* kDefaultTenant = "default";

/// Throws invalid_argument unless a tenant can have this name.
void check_tenant_name(std::string_view name);

/// Each may do all that the one before it may.
enum class Role { tenant, administrator, node };

/// It crosses the wire in the clear.
struct Identity {
  Role role = Role::tenant;
  std::string tenant = kDefaultTenant;
  /// Of a token: the pool that issued it, and TokenRecord::number.
  std::uint64_t pool = 0;
  std::uint64_t token = 0;

  /// Each identity has one text, and nothing else parses.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] static std::optional<Identity> parse(std::string_view text);
};

using Key = std::array<unsigned char, 32>;

struct Credential {
  Identity identity;
  Key key{};

  /// What a token file holds.
  [[nodiscard]] std::string token() const;
  /// Throws invalid_argument.
  [[nodiscard]] static Credential read_token(const std::string& path);
};

/// What the nodes of a pool share. Every key derives from it.
class Secret {
 public:
  /// Throws invalid_argument.
  [[nodiscard]] static Secret read(const std::string& path);
  /// `text` is hard to guess.
  [[nodiscard]] static Secret from(std::string_view text);

  [[nodiscard]] Credential credential(const Identity& identity) const;
  /// Tells secrets apart, and is never 0.
  [[nodiscard]] std::uint64_t fingerprint() const;

 private:
  explicit Secret(const Key& root) : root_(root) {}

  Key root_;
};

}  // namespace farspan::protocol
