#pragma once

// Included by files that are compiled for wider instruction sets, like crc_kernel.hpp.

#include <cstddef>
#include <cstdint>

namespace farspan::codec {

/// By the fastest of those below that this processor runs.
std::uint64_t xxh3(const void* data, std::size_t size, std::uint64_t seed);

std::uint64_t xxh3_avx2(const void* data, std::size_t size, std::uint64_t seed);
std::uint64_t xxh3_avx512(const void* data, std::size_t size, std::uint64_t seed);

}  // namespace farspan::codec
