#pragma once

// The loops behind reduce.hpp. Each file that includes this compiles them for its own instructions,
// so nothing here may be shared between files by the linker.

#include <cstring>
#include <limits>
#include <type_traits>

#include "codec/reduce.hpp"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace farspan::codec {

Reducer avx2_reducer(Scalar type, Reduction reduction);

namespace {

#ifdef __AVX2__
inline constexpr std::size_t kVectorBytes = 32;
#else
inline constexpr std::size_t kVectorBytes = 16;
#endif

template <class Number, std::size_t kBytes = kVectorBytes>
using Vector [[gnu::vector_size(kBytes)]] = Number;
using Floats = Vector<float>;
using Words = Vector<std::uint32_t>;
using HalfWords = Vector<std::uint16_t, kVectorBytes / 2>;

template <class To, class From>
To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

/// A format says how a vector is stored, and how it is computed on.
template <class Type>
struct Plain {
  using Number = Type;
  using Stored = Vector<Type>;
  static Stored widen(Stored stored) { return stored; }
  static Stored narrow(Stored wide) { return wide; }
};

struct Bfloat16 {
  using Number = float;
  using Stored = HalfWords;
  static Floats widen(Stored stored) {
    return bits_as<Floats>(__builtin_convertvector(stored, Words) << 16U);
  }
  static Stored narrow(Floats wide) {
    const auto bits = bits_as<Words>(wide);
    return __builtin_convertvector((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U, Stored);
  }
};

struct Float16 {
  using Number = float;
  using Stored = HalfWords;
#ifdef __F16C__
  static Floats widen(Stored stored) { return _mm256_cvtph_ps(bits_as<__m128i>(stored)); }
  static Stored narrow(Floats wide) {
    return bits_as<Stored>(_mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
  }
#else
  static Floats widen(Stored stored) {
    const Words half = __builtin_convertvector(stored, Words);
    const Words size = (half & 0x7FFFU) << 13U;
    // The product moves the exponent, and makes a subnormal number normal.
    const auto finite = bits_as<Words>(bits_as<Floats>(size) * 0x1p112F);
    return bits_as<Floats>((size >= 0x1FU << 23U ? size | 0x7F800000U : finite) | (half & 0x8000U)
                                                                                      << 16U);
  }
  static Stored narrow(Floats wide) {
    const auto bits = bits_as<Words>(wide);
    const Words size = bits & 0x7FFFFFFFU;
    // Floats from a half up are as far apart as the subnormal numbers are, so the sum rounds.
    const Words small = bits_as<Words>(bits_as<Floats>(size) + 0.5F) - 0x3F000000U;
    const Words normal = (size - (112U << 23U) + 0xFFFU + (size >> 13U & 1U)) >> 13U;
    const Words huge = size > 0x7F800000U ? Words{} + 0x7E00U : Words{} + 0x7C00U;
    const Words half = size < 113U << 23U ? small : size < 143U << 23U ? normal : huge;
    return __builtin_convertvector(half | (bits >> 16U & 0x8000U), Stored);
  }
#endif
};

template <class Number>
Vector<Number> with_one_nan(Vector<Number> values) {
  if constexpr (std::is_floating_point_v<Number>) {
    constexpr Number kNan = std::numeric_limits<Number>::quiet_NaN();
    // NOLINTNEXTLINE(misc-redundant-expression)
    return values == values ? values : Vector<Number>{} + kNan;
  }
  return values;
}

template <class Number, Reduction kReduction>
Vector<Number> combine_vectors(Vector<Number> a, Vector<Number> b) {
  if constexpr (kReduction == Reduction::sum) {
    return with_one_nan<Number>(a + b);
  } else if constexpr (kReduction == Reduction::product) {
    return with_one_nan<Number>(a * b);
  } else if constexpr (std::is_integral_v<Number>) {
    return (kReduction == Reduction::min ? a < b : a > b) ? a : b;
  } else {
    // Each choice gives its second operand for a NaN, and for zeros of either sign. Together they
    // keep the NaN, and put -0 below 0. The greatest is the least of the negated.
    using Bits = decltype(a < b);
    const Vector<Number> x = kReduction == Reduction::min ? a : -a;
    const Vector<Number> y = kReduction == Reduction::min ? b : -b;
    const auto least =
        bits_as<Vector<Number>>(bits_as<Bits>(x < y ? x : y) | bits_as<Bits>(y < x ? y : x));
    return with_one_nan<Number>(kReduction == Reduction::min ? least : -least);
  }
}

template <class Format, class Compute>
void for_each_vector(std::byte* result, const std::byte* a, const std::byte* b, std::size_t bytes,
                     Compute compute) {
  using Stored = typename Format::Stored;
  const auto one = [&](std::size_t at, std::size_t size) {
    Stored first{};
    Stored second{};
    std::memcpy(&first, a + at, size);
    std::memcpy(&second, b + at, size);
    const Stored outcome = Format::narrow(compute(Format::widen(first), Format::widen(second)));
    std::memcpy(result + at, &outcome, size);
  };
  std::size_t at = 0;
#pragma GCC unroll 2
  for (; at + sizeof(Stored) <= bytes; at += sizeof(Stored)) one(at, sizeof(Stored));
  for (; at < bytes; at += sizeof(Stored{}[0])) one(at, sizeof(Stored{}[0]));
}

template <class Format, Reduction kReduction>
[[gnu::flatten]] void combine_arrays(std::byte* result, const std::byte* a, const std::byte* b,
                                     std::size_t bytes) {
  for_each_vector<Format>(result, a, b, bytes, [](auto first, auto second) {
    return combine_vectors<typename Format::Number, kReduction>(first, second);
  });
}

template <class Format>
[[gnu::flatten]] void divide_array(std::byte* result, const std::byte* a, unsigned divisor,
                                   std::size_t bytes) {
  using Number = typename Format::Number;
  if constexpr (std::is_integral_v<Number>) {
    using Wide = std::conditional_t<std::is_signed_v<Number>, std::int64_t, std::uint64_t>;
    for (std::size_t at = 0; at < bytes; at += sizeof(Number)) {
      Number value = 0;
      std::memcpy(&value, a + at, sizeof value);
      value = static_cast<Number>(value / Wide{divisor});
      std::memcpy(result + at, &value, sizeof value);
    }
  } else {
    for_each_vector<Format>(result, a, a, bytes, [divisor](auto values, auto /*again*/) {
      return with_one_nan<Number>(values / static_cast<Number>(divisor));
    });
  }
}

/// Signed sums and products are computed as `Wrapping`, where overflow is defined.
template <class Format, class Wrapping = Format>
Reducer reducer_of(Reduction reduction) {
  const auto divide = divide_array<Format>;
  switch (reduction) {
    case Reduction::product: return {combine_arrays<Wrapping, Reduction::product>, divide};
    case Reduction::min: return {combine_arrays<Format, Reduction::min>, divide};
    case Reduction::max: return {combine_arrays<Format, Reduction::max>, divide};
    default: return {combine_arrays<Wrapping, Reduction::sum>, divide};
  }
}

template <class Integer>
Reducer integer_reducer(Reduction reduction) {
  return reducer_of<Plain<Integer>, Plain<std::make_unsigned_t<Integer>>>(reduction);
}

inline Reducer own_reducer(Scalar type, Reduction reduction) {
  switch (type) {
    case Scalar::float32: return reducer_of<Plain<float>>(reduction);
    case Scalar::float16: return reducer_of<Float16>(reduction);
    case Scalar::bfloat16: return reducer_of<Bfloat16>(reduction);
    case Scalar::float64: return reducer_of<Plain<double>>(reduction);
    case Scalar::int8: return integer_reducer<std::int8_t>(reduction);
    case Scalar::uint8: return integer_reducer<std::uint8_t>(reduction);
    case Scalar::int16: return integer_reducer<std::int16_t>(reduction);
    case Scalar::uint16: return integer_reducer<std::uint16_t>(reduction);
    case Scalar::int32: return integer_reducer<std::int32_t>(reduction);
    case Scalar::uint32: return integer_reducer<std::uint32_t>(reduction);
    case Scalar::int64: return integer_reducer<std::int64_t>(reduction);
    case Scalar::uint64: return integer_reducer<std::uint64_t>(reduction);
  }
  return {};
}

}  // namespace
}  // namespace farspan::codec
