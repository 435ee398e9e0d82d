#include "codec/block.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "codec/crc.hpp"

namespace farspan::codec {
namespace {

/// Blocks for each call of a kernel.
constexpr std::size_t kBatch = 4 * kRunBlocks;
using States = std::array<std::uint32_t, kBatch>;

std::uint32_t checksum(const CrcKernel& kernel, std::uint32_t state, Place place,
                       const Trailer& trailer) {
  std::array<std::uint64_t, 8> words;
  words[0] = place.region;
  words[1] = place.piece | std::uint64_t{place.block} << 32U;
  std::memcpy(&words[2], &trailer, sizeof trailer);
  words[7] &= 0xFFFFFFFFU;  // Leaves out the checksum itself.
  return ~kernel.extend(state, words.data());
}

/// Runs `compute(offset, blocks, states)` over batches and compares the states with the trailers.
template <class Compute>
std::size_t count_intact(const CrcKernel& kernel, const void* trailers, Place place,
                         std::size_t blocks, std::uint32_t* sums, Compute compute) {
  States own;
  for (std::size_t done = 0; done < blocks; done += kBatch) {
    const std::size_t count = std::min(kBatch, blocks - done);
    const auto* stored = static_cast<const std::byte*>(trailers) + done * sizeof(Trailer);
    for (std::size_t at = 0; at < count * sizeof(Trailer); at += 64) prefetch_line(stored + at);
    prefetch_line(stored + count * sizeof(Trailer) - 1);
    std::uint32_t* states = sums != nullptr ? sums + done : own.data();
    compute(done * kBlockBytes, count, states);
    for (std::size_t i = 0; i < count; ++i) {
      Trailer trailer;
      std::memcpy(&trailer, stored + i * sizeof trailer, sizeof trailer);
      if (!trailer.is_known() ||
          trailer.checksum != checksum(kernel, states[i], place.advanced(done + i), trailer)) {
        return done + i;
      }
    }
  }
  return blocks;
}

}  // namespace

void stamp_unwritten(Place place, std::span<Trailer> trailers) {
  const CrcKernel& kernel = crc_kernel();
  const std::array<std::byte, kBlockBytes> zeros{};
  std::uint32_t state = 0;
  kernel.sum(zeros.data(), 1, &state);
  const Trailer blank{.state = Trailer::kUnwritten};
  for (std::size_t i = 0; i < trailers.size(); ++i) {
    trailers[i] = blank;
    trailers[i].checksum = checksum(kernel, state, place.advanced(i), blank);
  }
}

void stamp(const std::byte* data, Place place, Version version, std::span<Trailer> trailers) {
  States states;
  for (std::size_t done = 0; done < trailers.size(); done += kBatch) {
    const std::size_t count = std::min(kBatch, trailers.size() - done);
    sum(data + done * kBlockBytes, count, states.data());
    stamp(states.data(), place.advanced(done), version, trailers.subspan(done, count));
  }
}

void stamp(const std::uint32_t* sums, Place place, Version version, std::span<Trailer> trailers) {
  const CrcKernel& kernel = crc_kernel();
  const Trailer blank{
      .counter = version.counter, .epoch = version.epoch, .state = Trailer::kWritten};
  for (std::size_t i = 0; i < trailers.size(); ++i) {
    trailers[i] = blank;
    trailers[i].checksum = checksum(kernel, sums[i], place.advanced(i), blank);
  }
}

void sum(const std::byte* data, std::size_t blocks, std::uint32_t* sums) {
  crc_kernel().sum(data, blocks, sums);
}

Trailer seal(Trailer trailer, std::uint32_t block_sum, Place place) {
  trailer.checksum = checksum(crc_kernel(), block_sum, place, trailer);
  return trailer;
}

std::size_t verify(const std::byte* data, const void* trailers, Place place, std::size_t blocks,
                   std::uint32_t* sums) {
  const CrcKernel& kernel = crc_kernel();
  return count_intact(kernel, trailers, place, blocks, sums,
                      [&](std::size_t offset, std::size_t count, std::uint32_t* states) {
                        kernel.sum(data + offset, count, states);
                      });
}

void copy_past_cache(std::byte* destination, const std::byte* source, std::size_t bytes) {
  std::size_t at = 0;
#ifdef __x86_64__
  constexpr std::size_t kLine = 64;
  at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(destination) % kLine);
  std::copy_n(source, at, destination);
  for (; bytes - at >= kLine; at += kLine) {
#pragma GCC unroll 4
    for (std::size_t part = at; part < at + kLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(destination + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + part)));
    }
  }
  _mm_sfence();
#endif
  std::copy_n(source + at, bytes - at, destination + at);
}

std::size_t copy_intact(std::byte* destination, const std::byte* source, const void* trailers,
                        Place place, std::size_t blocks) {
  const CrcKernel& kernel = crc_kernel();
  std::size_t copied = 0;
  std::size_t intact = 0;
  // The stores wait for memory and the sums for the multiplier, so each hides the other.
  for (bool is_sound = true; is_sound && intact < blocks;) {
    const std::size_t count = std::min(kLagBlocks, blocks - intact);
    const std::byte* next = source + intact * kBlockBytes;
    const auto compute = [&](std::size_t /*offset*/, std::size_t /*count*/, std::uint32_t* states) {
      if (intact == 0 || count != kLagBlocks) return kernel.sum(next, count, states);
      kernel.trail(destination + copied * kBlockBytes, next, states);
      copied = intact;
    };
    const std::size_t matching =
        count_intact(kernel, static_cast<const std::byte*>(trailers) + intact * sizeof(Trailer),
                     place.advanced(intact), count, nullptr, compute);
    intact += matching;
    is_sound = matching == count;
  }
  copy_past_cache(destination + copied * kBlockBytes, source + copied * kBlockBytes,
                  (intact - copied) * kBlockBytes);
  return intact;
}

void copy_and_sum(std::byte* destination, const std::byte* source, std::size_t blocks, Cache cache,
                  std::uint32_t* sums) {
  const CrcKernel& kernel = crc_kernel();
  (cache == Cache::bypass ? kernel.stream : kernel.copy)(destination, kRunBytes, source, blocks,
                                                         sums);
}

std::size_t copy_verified(std::byte* destination, const std::byte* source, const void* trailers,
                          Place place, std::size_t blocks, Cache cache, std::uint32_t* sums,
                          std::size_t stride) {
  const CrcKernel& kernel = crc_kernel();
  const bool aligned = reinterpret_cast<std::uintptr_t>(destination) % 64 == 0;
  const auto copy = cache == Cache::bypass && aligned ? kernel.stream : kernel.copy;
  return count_intact(kernel, trailers, place, blocks, sums,
                      [&](std::size_t offset, std::size_t count, std::uint32_t* states) {
                        copy(destination + offset / kRunBytes * stride, stride, source + offset,
                             count, states);
                      });
}

}  // namespace farspan::codec
