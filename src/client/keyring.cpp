#include "client/keyring.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "protocol/records.hpp"

namespace farspan::client {
namespace {

constexpr std::size_t kSaltDigits = protocol::kKeyCheckDigits / 2;

struct Subkey {
  Subkey(const EncryptionKey& key, std::string_view purpose, std::string_view salt,
         std::uint64_t id) {
    const std::string text = fmt::format("farspan1 {} {} {:016x}", purpose, salt, id);
    bytes = codec::mac(bytes_of(key), {text.data(), text.size()});
  }
  ~Subkey() { explicit_bzero(bytes.data(), bytes.size()); }

  codec::Mac bytes{};
};

/// The id is not known yet when a check is made, so the salt stands in for it.
std::string key_check_for(const EncryptionKey& key, std::string_view salt) {
  std::string check(salt);
  const Subkey value(key, "check", salt, 0);
  for (std::size_t i = 0; i < kSaltDigits / 2; ++i)
    check += fmt::format("{:02x}", std::to_integer<unsigned>(value.bytes.at(i)));
  return check;
}

/// Empty if it is not encrypted.
std::string_view checked_salt(const OptionalKey& key, std::string_view key_check) {
  if (!key && key_check.empty()) return {};
  if (!key) fail(ErrorCode::denied, "it is encrypted, and no key was given");
  if (key_check.empty()) fail(ErrorCode::denied, "a key was given, but it is not encrypted");
  const std::string_view salt = key_check.substr(0, kSaltDigits);
  if (key_check != key_check_for(*key, salt))
    fail(ErrorCode::denied, "it is encrypted with another key");
  return salt;
}

}  // namespace

ConstBuffer bytes_of(const EncryptionKey& key) { return *key.bytes_; }

std::string make_key_check(const OptionalKey& key) {
  return key ? key_check_for(*key, fmt::format("{:016x}{:016x}", random_id(), random_id())) : "";
}

std::unique_ptr<codec::Cipher> unlock_region(const OptionalKey& key, std::string_view key_check,
                                             std::uint64_t id) {
  const std::string_view salt = checked_salt(key, key_check);
  if (!key) return nullptr;
  return std::make_unique<codec::Cipher>(Subkey(*key, "blocks", salt, id).bytes);
}

std::unique_ptr<codec::ValueCipher> unlock_store(const OptionalKey& key, std::string_view key_check,
                                                 std::uint64_t id) {
  const std::string_view salt = checked_salt(key, key_check);
  if (!key) return nullptr;
  return std::make_unique<codec::ValueCipher>(Subkey(*key, "values", salt, id).bytes,
                                              Subkey(*key, "names", salt, id).bytes);
}

}  // namespace farspan::client
