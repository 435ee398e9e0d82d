#pragma once

#include <array>
#include <memory>
#include <string>

#include "farspan/buffer.hpp"
#include "farspan/export.hpp"

namespace farspan {

class EncryptionKey;

namespace client {
ConstBuffer bytes_of(const EncryptionKey& key);
}

/// Encrypts regions and stores. It never leaves the process, and has no way to be printed. Copies
/// share its bytes, which the last of them wipes. Thread-safe.
class FARSPAN_API EncryptionKey {
 public:
  static constexpr std::size_t kBytes = 32;

  /// Copies kBytes bytes, which must be random: this takes no password.
  explicit EncryptionKey(ConstBuffer bytes);
  /// The file has those bytes and nothing else, or 64 hexadecimal digits.
  [[nodiscard]] static EncryptionKey from_file(const std::string& path);

  // It has no moves, so that none is ever empty.
  EncryptionKey(const EncryptionKey&) = default;
  EncryptionKey& operator=(const EncryptionKey&) = default;

 private:
  friend ConstBuffer client::bytes_of(const EncryptionKey& key);

  std::shared_ptr<const std::array<std::byte, kBytes>> bytes_;
};

}  // namespace farspan
