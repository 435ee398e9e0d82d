#include "codec/rows.hpp"

#include <bit>
#include <cstring>

namespace farspan::codec {
namespace {

/// With no branch, so that it is vectorised, and no subnormal float, which a program may have set
/// its processor to flush.
float from_float16(std::uint16_t half) {
  constexpr std::uint32_t kExponent = 0x1FU << 23U, kRebias = (127U - 15U) << 23U;
  constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23U);
  const std::uint32_t bits = (half & 0x7FFFU) << 13U;
  const std::uint32_t is_special = -static_cast<std::uint32_t>((bits & kExponent) == kExponent);
  const std::uint32_t is_subnormal = -static_cast<std::uint32_t>((bits & kExponent) == 0);
  const std::uint32_t lead = is_subnormal & kSmallestNormal;
  const std::uint32_t wide = bits + kRebias + (is_special & kRebias) + (is_subnormal & (1U << 23U));
  const float size = std::bit_cast<float>(wide) - std::bit_cast<float>(lead);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | ((half & 0x8000U) << 16U));
}

template <class Stored, class Convert>
void add(std::span<float> sums, const std::byte* row, float weight, Convert convert) {
  float* __restrict const out = sums.data();
  for (std::size_t i = 0; i < sums.size(); ++i) {
    Stored value;
    std::memcpy(&value, row + i * sizeof value, sizeof value);
    out[i] += weight * convert(value);
  }
}

}  // namespace

void add_row(std::span<float> sums, const std::byte* row, Scalar type, float weight) {
  switch (type) {
    case Scalar::float32: return add<float>(sums, row, weight, [](float value) { return value; });
    case Scalar::float16:
      return add<std::uint16_t>(sums, row, weight, [](auto bits) { return from_float16(bits); });
    case Scalar::bfloat16:
      return add<std::uint16_t>(
          sums, row, weight, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
    default: return;
  }
}

}  // namespace farspan::codec
