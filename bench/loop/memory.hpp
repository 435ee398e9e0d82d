#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/pages.hpp"

namespace farspan::bench {

/// At least `size` bytes of private memory, resident, in huge pages where the kernel grants them.
Pages huge_private(std::size_t size);

/// The same, as a shared mapping of a memfd.
Pages huge_memfd(std::size_t size);

/// Writes the part of one endless, non-repeating pattern that begins `position` bytes into it.
/// The position and the size are multiples of 8.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t position);

/// Whether `bytes` hold what `fill_pattern` writes for `position`.
bool has_pattern(std::span<const std::byte> bytes, std::uint64_t position);

}  // namespace farspan::bench
