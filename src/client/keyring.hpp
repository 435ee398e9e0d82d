#pragma once

#include <optional>
#include <string>

#include "codec/value_cipher.hpp"
#include "farspan/encryption.hpp"

/// From a user's key to those of one region or store. Its record has a key check: a random salt,
/// and a value that only this key gives for that salt.
namespace farspan::client {

using OptionalKey = std::optional<EncryptionKey>;

/// With a fresh salt. Empty if there is no key.
[[nodiscard]] std::string make_key_check(const OptionalKey& key);

// These return null for what is not encrypted, and throw ErrorCode::denied unless `key` fits.
[[nodiscard]] std::unique_ptr<codec::Cipher> unlock_region(const OptionalKey& key,
                                                           std::string_view key_check,
                                                           std::uint64_t id);
[[nodiscard]] std::unique_ptr<codec::ValueCipher> unlock_store(const OptionalKey& key,
                                                               std::string_view key_check,
                                                               std::uint64_t id);

}  // namespace farspan::client
