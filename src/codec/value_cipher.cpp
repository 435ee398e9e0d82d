#include "codec/value_cipher.hpp"

#include <openssl/crypto.h>

#include <bit>
#include <cstring>

namespace farspan::codec {

static_assert(sizeof(ValueCipher::Place) == 48, "it is authenticated as it is");

ValueCipher::~ValueCipher() { OPENSSL_cleanse(for_names_.data(), for_names_.size()); }

EntryName ValueCipher::name(std::string_view key) const {
  const auto words =
      std::bit_cast<std::array<std::uint64_t, 4>>(mac(for_names_, {key.data(), key.size()}));
  return {{words[0], words[1]}, words[2]};
}

void ValueCipher::encrypt(Place place, ConstBuffer plain, std::byte* out) const {
  Cipher::Pass pass(cipher_);
  for (std::size_t at = 0; at < plain.size(); at += kSealedFraming.chunk()) {
    const std::size_t size = std::min<std::size_t>(plain.size() - at, kSealedFraming.chunk());
    const Seal sealed =
        pass.encrypt({&place, sizeof place}, {plain.data() + at, size}, out + sizeof(Seal));
    std::memcpy(out, &sealed, sizeof sealed);
    out += sizeof sealed + size;
    place.offset += kChunkBytes;
  }
}

bool ValueCipher::decrypt(Place place, ConstBuffer stored, std::byte* out) const {
  Cipher::Pass pass(cipher_);
  for (std::size_t at = 0; at < stored.size(); at += kChunkBytes) {
    const std::size_t size = std::min(stored.size() - at, kChunkBytes);
    Seal sealed;
    if (size <= sizeof sealed) return false;
    std::memcpy(&sealed, stored.data() + at, sizeof sealed);
    const ConstBuffer secret(stored.data() + at + sizeof sealed, size - sizeof sealed);
    if (!pass.decrypt({&place, sizeof place}, secret, sealed, out)) return false;
    out += secret.size();
    place.offset += kChunkBytes;
  }
  return true;
}

}  // namespace farspan::codec
