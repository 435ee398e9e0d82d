#pragma once

// Included by files that are compiled for wider instruction sets than the baseline, so it must not
// bring in inline library code: the linker could pick their copy for the whole program.

#include <cstddef>
#include <cstdint>

namespace farspan::codec {

/// The unit that one checksum covers.
inline constexpr std::size_t kBlockBytes = 4096;

/// A code deals this many blocks to each data piece in turn. One turn of all of them is a row.
inline constexpr std::uint32_t kRunBlocks = 16;
inline constexpr std::size_t kRunBytes = kRunBlocks * kBlockBytes;

/// How far the stores of CrcKernel::trail lag behind its sums.
inline constexpr std::size_t kLagBlocks = 4;

/// Starts loading one cache line.
[[gnu::always_inline]] static inline void prefetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // GCC drops calls to a function that only prefetches, as having no effect.
}

/// CRC32C over whole blocks, for one instruction set. A state is the CRC register, which starts at
/// all ones and is not inverted at the end. Nothing needs to be aligned unless it says so.
struct CrcKernel {
  const char* name;
  /// One state for each block.
  void (*sum)(const std::byte* source, std::size_t blocks, std::uint32_t* states);
  /// Copies too. The states are those of the bytes stored, even if `source` changes meanwhile.
  /// In `destination` the runs start `stride` bytes apart.
  void (*copy)(std::byte* destination, std::size_t stride, const std::byte* source,
               std::size_t blocks, std::uint32_t* states);
  /// Like `copy`, with stores that bypass the cache. `destination` is aligned to 64 bytes.
  void (*stream)(std::byte* destination, std::size_t stride, const std::byte* source,
                 std::size_t blocks, std::uint32_t* states);
  /// Sums kLagBlocks blocks, and meanwhile streams as many that lie just before them. It leaves the
  /// store fence to the caller.
  void (*trail)(std::byte* destination, const std::byte* source, std::uint32_t* states);
  /// Continues `state` over 64 more bytes.
  std::uint32_t (*extend)(std::uint32_t state, const std::uint64_t* words);
};

extern const CrcKernel kCrcAvx512;
extern const CrcKernel kCrcAvx2;
extern const CrcKernel kCrcSse;

}  // namespace farspan::codec
