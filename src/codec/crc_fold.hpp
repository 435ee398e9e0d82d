#pragma once

// CRC32C by carry-less multiplication, written once for every vector width. ISA-L has no routine
// that copies as it goes, and loses half its speed on blocks this short when they are not cached.

#include <immintrin.h>

#include "codec/crc_kernel.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): see crc_kernel.hpp on library code.
namespace farspan::codec {

/// `Isa` supplies Vector, load, store, stream, broadcast, first_word and fold, where
/// fold(a, k, b) = a.low * k.low + a.high * k.high + b in each 128-bit lane.
template <class Isa>
class CrcFold {
 public:
  static constexpr CrcKernel kernel(const char* name) {
    return {name, sum, run<Store::cached>, run<Store::streaming>, trail, extend};
  }

 private:
  using Vector = typename Isa::Vector;
  enum class Store { none, cached, streaming, trailing };

  static constexpr std::size_t kWidth = sizeof(Vector);
  static constexpr std::size_t kChains = kWidth == 64 ? 4 : 8;  // Hides the multiplier's latency.
  static constexpr std::size_t kStride = kWidth * kChains;
  static constexpr std::size_t kLine = 64;
  static constexpr std::size_t kPrefetchBytes = 8192;

  /// x^exponent modulo the Castagnoli polynomial, bit-reflected.
  static constexpr long long power(std::size_t exponent) {
    std::uint32_t value = 0x80000000;
    for (; exponent > 0; --exponent) value = (value >> 1U) ^ ((value & 1U) != 0 ? 0x82F63B78 : 0);
    return value;
  }

  /// The factors that carry a lane `Bytes` further along the message.
  template <std::size_t Bytes>
  static __m128i factors() {
    constexpr long long kHigh = power(8 * Bytes - 33);
    constexpr long long kLow = power(8 * Bytes + 31);
    return _mm_set_epi64x(kHigh, kLow);
  }

  template <Store How>
  static Vector take(std::byte* destination, const std::byte* source, std::size_t at) {
    Vector value = Isa::load(source + at);
    if constexpr (How == Store::trailing) {
      Isa::stream(destination + at, Isa::load(source - kLagBlocks * kBlockBytes + at));
    } else if constexpr (How != Store::none) {
      asm("" : "+v"(value));  // One load must feed both the store and the sum.
      if constexpr (How == Store::cached) Isa::store(destination + at, value);
      if constexpr (How == Store::streaming) Isa::stream(destination + at, value);
    }
    return value;
  }

  /// Folds `Count` chains into the first, halving their number each time.
  template <std::size_t Count>
  static void merge(Vector* chains) {
    if constexpr (Count > 1) {
      const Vector by = Isa::broadcast(factors<kWidth * Count / 2>());
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Count / 2; ++i) {
        chains[i] = Isa::fold(chains[i], by, chains[i + Count / 2]);
      }
      merge<Count / 2>(chains);
    }
  }

  static std::uint32_t reduce(Vector folded) {
    std::uint64_t words[kWidth / 8];
    Isa::store(reinterpret_cast<std::byte*>(words), folded);
    std::uint64_t state = 0;
#pragma GCC unroll 8
    for (const std::uint64_t word : words) state = _mm_crc32_u64(state, word);
    return static_cast<std::uint32_t>(state);
  }

  /// Narrow multipliers do 8 bytes a cycle, and so does the CRC instruction, on another port. So
  /// they take a half of the block each, and the instruction takes its half in four strands.
  template <Store How>
  static std::uint32_t sum_by_halves(std::byte* destination, const std::byte* source,
                                     std::size_t start, std::size_t end, Vector by) {
    constexpr std::size_t kHalf = kBlockBytes / 2;
    constexpr std::size_t kStrand = kHalf / 4;
    const std::byte* block = source + start;
    Vector chains[kChains];
    std::uint64_t strands[4] = {};
    const auto go_beside = [&](std::size_t at) __attribute__((always_inline)) {
      prefetch(source, start + 2 * at + kPrefetchBytes, end);
      prefetch(source, start + 2 * at + kPrefetchBytes + kStride, end);
#pragma GCC unroll 32
      for (std::size_t i = 0; i < kStride / 8; ++i) {
        std::uint64_t word = 0;
        __builtin_memcpy(&word, block + kHalf + i % 4 * kStrand + at / 4 + i / 4 * 8, sizeof word);
        strands[i % 4] = _mm_crc32_u64(strands[i % 4], word);
        if constexpr (How == Store::trailing) {
          if (i < 2 * kChains) take<How>(destination, source, start + 2 * at + i * kWidth);
        }
      }
    };
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kChains; ++i) chains[i] = Isa::load(block + i * kWidth);
    chains[0] ^= Isa::first_word(-1);
    go_beside(0);
    for (std::size_t at = kStride; at < kHalf; at += kStride) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kChains; ++i)
        chains[i] = Isa::fold(chains[i], by, Isa::load(block + at + i * kWidth));
      go_beside(at);
    }
    merge<kChains>(chains);
    const __m128i carried = carry<kHalf>(reduce(chains[0])) ^ carry<3 * kStrand>(strands[0]) ^
                            carry<2 * kStrand>(strands[1]) ^ carry<kStrand>(strands[2]);
    return static_cast<std::uint32_t>(_mm_crc32_u64(0, _mm_cvtsi128_si64(carried)) ^ strands[3]);
  }

  /// A word whose CRC is what `state` becomes over `Bytes` zeros.
  template <std::size_t Bytes>
  static __m128i carry(std::uint64_t state) {
    constexpr long long kFactor = power(8 * Bytes - 33);
    return _mm_clmulepi64_si128(_mm_cvtsi64_si128(static_cast<long long>(state)),
                                _mm_cvtsi64_si128(kFactor), 0);
  }

  template <Store How>
  static void run(std::byte* destination, std::size_t stride, const std::byte* source,
                  std::size_t blocks, std::uint32_t* states) {
    const std::size_t end = blocks * kBlockBytes;
    const Vector by = Isa::broadcast(factors<kStride>());
    for (std::size_t at = 0; at < kPrefetchBytes && at < end; at += kStride)
      prefetch(source, at, end);
    for (std::size_t start = 0; start < end; start += kBlockBytes) {
      if (How != Store::none && start != 0 && start % kRunBytes == 0)
        destination += stride - kRunBytes;
      if constexpr (kWidth < 64 && (How == Store::none || How == Store::trailing)) {
        // A lone block is seldom cached, and memory serves one stream sooner than five.
        if (blocks > 1) {
          *states++ = sum_by_halves<How>(destination, source, start, end, by);
          continue;
        }
      }
      Vector chains[kChains];
      prefetch(source, start + kPrefetchBytes, end);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kChains; ++i) {
        chains[i] = take<How>(destination, source, start + i * kWidth);
      }
      chains[0] ^= Isa::first_word(-1);
      for (std::size_t at = start + kStride; at < start + kBlockBytes; at += kStride) {
        prefetch(source, at + kPrefetchBytes, end);
#pragma GCC unroll 8
        for (std::size_t i = 0; i < kChains; ++i) {
          chains[i] = Isa::fold(chains[i], by, take<How>(destination, source, at + i * kWidth));
        }
      }
      merge<kChains>(chains);
      *states++ = reduce(chains[0]);
    }
    if constexpr (How == Store::streaming) _mm_sfence();
  }

  static void prefetch(const std::byte* source, std::size_t at, std::size_t end) {
    if (at >= end) return;
#pragma GCC unroll 4
    for (std::size_t line = 0; line < kStride; line += kLine) {
      prefetch_line(source + at + line);
    }
  }

  static void sum(const std::byte* source, std::size_t blocks, std::uint32_t* states) {
    run<Store::none>(nullptr, kRunBytes, source, blocks, states);
  }

  static void trail(std::byte* destination, const std::byte* source, std::uint32_t* states) {
    run<Store::trailing>(destination, kRunBytes, source, kLagBlocks, states);
  }

  static std::uint32_t extend(std::uint32_t state, const std::uint64_t* words) {
    std::uint64_t wide = state;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) wide = _mm_crc32_u64(wide, words[i]);
    return static_cast<std::uint32_t>(wide);
  }
};

}  // namespace farspan::codec
// NOLINTEND(modernize-avoid-c-arrays)
