#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "farspan/export.hpp"

// The numbers of these enumerations cross the wire, so they never change.

namespace farspan {

enum class Scalar : std::uint8_t {
  float32 = 1,
  float16,
  bfloat16,
  float64,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
};

/// The enumerator's name.
FARSPAN_API std::string_view to_string(Scalar type) noexcept;

/// In bytes, or 0 for a type that is unknown.
constexpr std::size_t size_of(Scalar type) {
  switch (type) {
    case Scalar::int8:
    case Scalar::uint8: return 1;
    case Scalar::float16:
    case Scalar::bfloat16:
    case Scalar::int16:
    case Scalar::uint16: return 2;
    case Scalar::float32:
    case Scalar::int32:
    case Scalar::uint32: return 4;
    case Scalar::float64:
    case Scalar::int64:
    case Scalar::uint64: return 8;
  }
  return 0;
}

/// Integers wrap around, also in the sum that an average divides towards zero. A NaN outranks every
/// number, also in `min` and `max`.
enum class Reduction : std::uint8_t { sum = 1, product, min, max, average };

/// The enumerator's name.
FARSPAN_API std::string_view to_string(Reduction reduction) noexcept;

}  // namespace farspan
