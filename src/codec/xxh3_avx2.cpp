#include "codec/xxh3.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace farspan::codec {

std::uint64_t xxh3_avx2(const void* data, std::size_t size, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace farspan::codec
