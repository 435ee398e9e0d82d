#pragma once

#include <cstddef>
#include <span>

#include "farspan/lookup.hpp"

namespace farspan::codec {

/// 0 for a type that no table can have.
constexpr std::size_t bytes_of(Scalar type) {
  if (type == Scalar::float16 || type == Scalar::bfloat16) return 2;
  return type == Scalar::float32 ? 4 : 0;
}

/// Adds `weight` times a row to `sums`. The row need not be aligned. Product and sum are rounded
/// one after the other, so every processor gives the same bits.
void add_row(std::span<float> sums, const std::byte* row, Scalar type, float weight);

}  // namespace farspan::codec
