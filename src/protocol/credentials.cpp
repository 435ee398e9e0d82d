#include "protocol/credentials.hpp"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

namespace farspan::protocol {
namespace {

constexpr std::string_view kTokenPrefix = "farspan1.";
constexpr std::size_t kLeastSecretBytes = 32;
constexpr std::size_t kMostCredentialBytes = 4096;

bool is_tenant_name(std::string_view name) {
  return !name.empty() && name.size() <= 63 && name.front() != '-' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

Key derive_key(const void* key, std::size_t key_size, std::string_view text) {
  Key result{};
  if (HMAC(EVP_sha256(), key, static_cast<int>(key_size),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), result.data(),
           nullptr) == nullptr)
    fail(ErrorCode::system, "OpenSSL cannot compute HMAC-SHA256");
  return result;
}

/// Without the white space around it, or a byte order mark.
std::string read_credential_file(const std::string& path, std::string_view kind) {
  if (path.find(kTokenPrefix) != std::string::npos && access(path.c_str(), F_OK) != 0)
    fail(ErrorCode::invalid_argument, "the {} file must be a file's name, and not a token", kind);
  const auto refuse = [&](std::string_view cause) {
    fail(ErrorCode::invalid_argument, "cannot read the {} file {}: {}", kind, quote(path), cause);
  };
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse(errno_text());
  std::string text(kMostCredentialBytes + 1, '\0');
  std::size_t size = 0;
  for (ssize_t got = 1; got != 0 && size < text.size(); size += std::max<ssize_t>(got, 0)) {
    got = read(file.get(), text.data() + size, text.size() - size);
    if (got < 0 && errno != EINTR) refuse(errno_text());
  }
  if (size > kMostCredentialBytes) refuse(fmt::format("it has over {} bytes", size - 1));
  const std::size_t mark = text.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  return std::string(trim(std::string_view(text).substr(mark, size - mark)));
}

std::optional<Credential> parse_token(std::string_view text) {
  Credential credential;
  const std::size_t digits = 2 * credential.key.size();
  if (!text.starts_with(kTokenPrefix) || text.size() <= kTokenPrefix.size() + digits) return {};
  const auto identity = Identity::parse(
      text.substr(kTokenPrefix.size(), text.size() - kTokenPrefix.size() - digits - 1));
  if (!identity || identity->role != Role::tenant) return {};
  credential.identity = *identity;
  for (const char* at = text.data() + text.size() - digits; unsigned char& byte : credential.key) {
    std::from_chars(at, at + 2, byte, 16);
    at += 2;
  }
  return credential.token() == text ? std::optional(credential) : std::nullopt;
}

}  // namespace

void check_tenant_name(std::string_view name) {
  if (is_tenant_name(name)) return;
  // A slip may have put a token there.
  fail(ErrorCode::invalid_argument,
       "{} cannot name a tenant; use 1 to 63 small letters, digits, _ or -, and no - at the start",
       name.starts_with(kTokenPrefix) ? "a token" : quote(name));
}

std::string Identity::text() const {
  if (role != Role::tenant) return role == Role::node ? "node" : "administrator";
  return fmt::format("{}.{:016x}.{}", tenant, pool, token);
}

std::optional<Identity> Identity::parse(std::string_view text) {
  for (const Role role : {Role::node, Role::administrator}) {
    if (text == Identity{role}.text()) return Identity{role};
  }
  const std::size_t first = text.find('.');
  if (first == std::string_view::npos) return std::nullopt;
  Identity identity{.tenant = std::string(text.substr(0, first))};
  const char* end = text.data() + text.size();
  std::from_chars(text.data() + first + 1, end, identity.pool, 16);
  std::from_chars(text.data() + text.rfind('.') + 1, end, identity.token);
  if (!is_tenant_name(identity.tenant) || identity.text() != text) return std::nullopt;
  return identity;
}

std::string Credential::token() const {
  std::string text = fmt::format("{}{}.", kTokenPrefix, identity.text());
  for (const unsigned char byte : key) text += fmt::format("{:02x}", byte);
  return text;
}

Credential Credential::read_token(const std::string& path) {
  const std::string text = read_credential_file(path, "token");
  if (const auto credential = parse_token(text)) return *credential;
  fail(ErrorCode::invalid_argument,
       "the token file {} {}; it should hold the line that `farspan tenant add` printed",
       quote(path), text.empty() ? "is empty" : "holds no whole token");
}

Secret Secret::read(const std::string& path) {
  const std::string text = read_credential_file(path, "secret");
  if (text.starts_with(kTokenPrefix))
    fail(ErrorCode::invalid_argument, "the secret file {} holds a token; give that as token-file",
         quote(path));
  if (text.size() < kLeastSecretBytes) {
    fail(ErrorCode::invalid_argument,
         "the secret file {} has under {} bytes; make one with `head -c 32 /dev/urandom | base64`",
         quote(path), kLeastSecretBytes);
  }
  return from(text);
}

Secret Secret::from(std::string_view text) {
  constexpr std::string_view kSalt = "farspan secret 1";
  return Secret(derive_key(kSalt.data(), kSalt.size(), text));
}

Credential Secret::credential(const Identity& identity) const {
  return {identity, derive_key(root_.data(), root_.size(), "key " + identity.text())};
}

std::uint64_t Secret::fingerprint() const {
  std::uint64_t word = 0;
  std::memcpy(&word, derive_key(root_.data(), root_.size(), "fingerprint").data(), sizeof word);
  return word | 1U;
}

}  // namespace farspan::protocol
