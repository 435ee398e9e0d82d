#include "codec/value_sums.hpp"

// The plain functions keep no state, where EVP's would load a configuration and allocate.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "codec/xxh3.hpp"

namespace farspan::codec {
namespace {

std::uint64_t xxh3_plain(const void* data, std::size_t size, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

EntryName name_of(std::uint64_t lead, const void* rest, std::size_t size) {
  SHA256_CTX state;
  SHA256_Init(&state);
  SHA256_Update(&state, &lead, sizeof lead);
  SHA256_Update(&state, rest, size);
  std::array<std::uint64_t, 4> words{};
  SHA256_Final(reinterpret_cast<unsigned char*>(words.data()), &state);
  return {{words[0], words[1]}, words[2]};
}

}  // namespace

std::uint64_t xxh3(const void* data, std::size_t size, std::uint64_t seed) {
  static const auto fastest = [] {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f")) return xxh3_avx512;
    if (__builtin_cpu_supports("avx2")) return xxh3_avx2;
#endif
    return xxh3_plain;
  }();
  return fastest(data, size, seed);
}

EntryName name_entry(std::uint64_t store, std::string_view key) {
  return name_of(store, key.data(), key.size());
}

EntryName name_segment(const EntryName& head, std::uint64_t stamp, std::uint64_t size,
                       std::uint64_t index) {
  const std::array words{head.digest.route, head.digest.rest, head.seed, size, index};
  return name_of(stamp, words.data(), sizeof words);
}

ValueSums::ValueSums(std::uint64_t seed, std::uint64_t stamp, std::uint64_t size)
    : base_(xxh3_plain(std::array{seed, stamp, size}.data(), 3 * sizeof seed, 0)) {}

void ValueSums::compute(std::uint64_t offset, ConstBuffer bytes, std::byte* sums) const {
  for (std::size_t at = 0; at < bytes.size(); at += kChunkBytes, sums += sizeof base_) {
    const std::uint64_t sum =
        xxh3(bytes.data() + at, std::min(kChunkBytes, bytes.size() - at), base_ + offset + at);
    std::memcpy(sums, &sum, sizeof sum);
  }
}

void ValueSums::copy_and_compute(std::uint64_t offset, ConstBuffer bytes, std::byte* sums,
                                 std::byte* to, Cache cache) const {
  for (std::size_t at = 0; at < bytes.size(); at += kChunkBytes, sums += sizeof base_) {
    const ConstBuffer chunk(bytes.data() + at, std::min(kChunkBytes, bytes.size() - at));
    cache == Cache::bypass ? copy_past_cache(to + at, chunk.data(), chunk.size())
                           : static_cast<void>(std::memcpy(to + at, chunk.data(), chunk.size()));
    compute(offset + at, chunk, sums);
  }
}

bool ValueSums::match(std::uint64_t offset, ConstBuffer bytes, const std::byte* sums) const {
  for (std::size_t at = 0; at < bytes.size(); at += kChunkBytes, sums += sizeof base_) {
    std::array<std::byte, sizeof base_> own{};
    compute(offset + at, {bytes.data() + at, std::min(kChunkBytes, bytes.size() - at)}, own.data());
    if (std::memcmp(own.data(), sums, own.size()) != 0) return false;
  }
  return true;
}

}  // namespace farspan::codec
