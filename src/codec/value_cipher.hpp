#pragma once

#include <algorithm>

#include "codec/cipher.hpp"
#include "codec/value_sums.hpp"

/// How a store's values are encrypted. Each chunk of an entry is a seal and then ciphertext, so to
/// a node it is an entry like any other, only a little longer than its value.
namespace farspan::codec {

/// Converts between a value's bytes and its entry's.
struct Framing {
  /// In each chunk.
  std::uint32_t seal_bytes = 0;

  /// What a whole chunk holds of the value.
  [[nodiscard]] constexpr std::uint32_t chunk() const { return kChunkBytes - seal_bytes; }
  [[nodiscard]] constexpr std::uint64_t stored(std::uint64_t plain) const {
    return seal_bytes == 0 ? plain : plain + (plain + chunk() - 1) / chunk() * seal_bytes;
  }
  [[nodiscard]] constexpr std::uint64_t plain(std::uint64_t stored) const {
    return stored - stored / kChunkBytes * seal_bytes -
           std::min<std::uint64_t>(stored % kChunkBytes, seal_bytes);
  }
};
inline constexpr Framing kSealedFraming{sizeof(Seal)};

/// Thread-safe.
class ValueCipher {
 public:
  /// What a chunk is bound to.
  struct Place {
    EntryName name{};
    std::uint64_t stamp = 0;
    /// Of the entry, and in it.
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
  };

  ValueCipher(const Mac& for_values, const Mac& for_names)
      : cipher_(for_values), for_names_(for_names) {}
  ~ValueCipher();

  /// Like name_entry, but only who has the key can tell what it names.
  [[nodiscard]] EntryName name(std::string_view key) const;

  // The bytes start a chunk, at `place`, and end one or the entry. `out` is apart from them.
  void encrypt(Place place, ConstBuffer plain, std::byte* out) const;
  [[nodiscard]] bool decrypt(Place place, ConstBuffer stored, std::byte* out) const;

 private:
  Cipher cipher_;
  Mac for_names_;
};

}  // namespace farspan::codec
