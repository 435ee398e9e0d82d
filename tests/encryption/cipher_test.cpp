// The format, with no pool.

#include "client/keyring.hpp"
#include "codec/mend.hpp"
#include "encryption/fixture.hpp"

namespace farspan::test {
namespace {

Bytes from_hex(const std::string& digits) {
  Bytes bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
  return bytes;
}

// The answers are from Python's hmac and cryptography, by the format in docs/encryption.md.
const std::string kKnownCheck = "0123456789abcdef0123456789abcdefff790da2b242ede7093b0672c93e6bd2";
EncryptionKey known_key() {
  return EncryptionKey(
      from_hex("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"));
}

TEST(Format, OfABlockIsTheSameInEveryRelease) {
  codec::Seal seal;
  std::memcpy(&seal, from_hex("248bec6267f5a2faa78e9ec889cb06cc000102030405060708090a0b").data(),
              sizeof seal);
  const auto decrypt = [&](std::uint64_t region, std::uint64_t offset) -> std::optional<Bytes> {
    const auto cipher = client::unlock_region(known_key(), kKnownCheck, region);
    Bytes block(kBlock);
    if (!codec::Cipher::Pass(*cipher).decrypt_block(offset, block.data(), seal)) return {};
    return block;
  };
  const Bytes plain = decrypt(7, 8192).value();
  EXPECT_TRUE(same(slice(plain, 0, 8), from_hex("168690dba18f165c")));
  EXPECT_TRUE(same(slice(plain, kBlock - 8, 8), from_hex("c7e9acd4e24af1c1")));
  EXPECT_FALSE(decrypt(8, 8192));
  EXPECT_FALSE(decrypt(7, 4096));
}

TEST(Format, OfAValueIsTheSameInEveryReleaseAndBoundToKeyPutSizeAndPlace) {
  const auto cipher = client::unlock_store(known_key(), kKnownCheck, 7);
  const codec::EntryName name = cipher->name("key");
  EXPECT_EQ(name.digest, (codec::KeyDigest{0x1d509e6af8f4a6bdU, 0x69ff94249b06a4c2U}));
  EXPECT_EQ(name.seed, 0x4c6c5a1a2ca43e93U);
  const Bytes stored =
      from_hex("6ce6fc6f04bb12c9b8af6f02bf82ff31000102030405060708090a0b41f41f4de9");
  std::string plain(5, '?');
  auto* out = reinterpret_cast<std::byte*>(plain.data());
  EXPECT_TRUE(cipher->decrypt({name, 3, 33, 0}, stored, out));
  EXPECT_EQ(plain, "value");
  EXPECT_FALSE(cipher->decrypt({cipher->name("other"), 3, 33, 0}, stored, out));
  EXPECT_FALSE(cipher->decrypt({name, 5, 33, 0}, stored, out));
  EXPECT_FALSE(cipher->decrypt({name, 3, 34, 0}, stored, out));
  EXPECT_FALSE(cipher->decrypt({name, 3, 33, codec::kChunkBytes}, stored, out));
  EXPECT_FALSE(cipher->decrypt({name, 3, 33, 0}, slice(stored, 0, 28), out));
  EXPECT_EQ(plain, std::string(5, '\0'));
}

TEST(Format, OfAKeyCheckDoesNotShowThatTwoHaveOneKey) {
  const std::string one = client::make_key_check(known_key());
  const std::string other = client::make_key_check(known_key());
  EXPECT_NE(one.substr(32), other.substr(32));
  EXPECT_ERROR(denied, "another key", client::unlock_region(known_key(), one.substr(0, 32), 7));
}

/// One stripe of 2+1, as its nodes would hold it.
struct SealedStripe {
  SealedStripe() {
    for (std::uint32_t p = 0; p < 3; ++p) {
      pieces.at(p) = {
          &bytes[p * kBlock], codec::kRunBytes, &trailers.at(p), &sums.at(p), {7, p, 0}};
      codec::stamp_unwritten(pieces.at(p).place, {&trailers.at(p), 1});
    }
  }

  Bytes bytes = Bytes(3 * kBlock);
  std::array<codec::Trailer, 3> trailers{};
  std::array<std::uint32_t, 3> sums{};
  std::array<codec::Piece, 3> pieces{};
};

TEST(Seals, OutlastTheMendingOfATornWriteAndThenTheLossOfAnyPiece) {
  const auto cipher = client::unlock_region(known_key(), kKnownCheck, 7);
  codec::Cipher::Pass pass(*cipher);
  const Bytes data = random_bytes(kBlock, 1);
  SealedStripe written;
  for (std::size_t p = 0; p < 2; ++p)
    written.trailers.at(p).seal = pass.encrypt_block(p, data.data(), written.pieces.at(p).data);
  codec::encode("2+1", written.pieces, 0, 1, {1, 1}, codec::Seals::given);

  for (std::size_t lost = 0; lost < 2; ++lost) {
    // The write has reached only the first piece.
    SealedStripe torn;
    std::memcpy(torn.bytes.data(), written.bytes.data(), kBlock);
    torn.trailers[0] = written.trailers[0];
    for (const codec::Piece& piece : torn.pieces) ASSERT_EQ(codec::sift(piece, 0, 1), 0U);
    ASSERT_TRUE(codec::mend("2+1", torn.pieces, 1, 2).changed[2][0]);

    torn.trailers.at(lost) = {};
    std::fill_n(torn.pieces.at(lost).data, kBlock, std::byte{0xEE});
    ASSERT_TRUE(codec::mend("2+1", torn.pieces, 1, 2).changed.at(lost)[0]);
    for (std::size_t p = 0; p < 2; ++p)
      ASSERT_TRUE(pass.decrypt_block(p, torn.pieces.at(p).data, torn.trailers.at(p).seal));
    EXPECT_TRUE(same(slice(torn.bytes, 0, kBlock), data));
    EXPECT_TRUE(same(slice(torn.bytes, kBlock, kBlock), Bytes(kBlock)));
  }
}

}  // namespace
}  // namespace farspan::test
