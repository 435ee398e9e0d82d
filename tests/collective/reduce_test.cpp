#include "codec/reduce.hpp"

#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

constexpr std::array kReductions{Reduction::sum, Reduction::product, Reduction::min,
                                 Reduction::max};

/// A 16-bit format, worked out from its definition.
struct Half {
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  [[nodiscard]] unsigned infinity() const { return 0x7FFFU >> fraction_bits << fraction_bits; }

  [[nodiscard]] double value(unsigned bits) const {
    const unsigned size = bits & 0x7FFFU;
    const int exponent = static_cast<int>(size >> fraction_bits);
    const double digits = size % (1U << fraction_bits) + (exponent == 0 ? 0 : 1U << fraction_bits);
    const double finite = std::ldexp(digits, std::max(exponent, 1) - bias() - fraction_bits);
    return std::copysign(size > infinity()    ? NAN
                         : size == infinity() ? INFINITY
                                              : finite,
                         bits == size ? 1 : -1);
  }

  [[nodiscard]] std::uint16_t bits(double number) const {
    if (std::isnan(number)) return infinity() | 1U << (fraction_bits - 1);
    const int exponent = std::clamp(std::ilogb(number), 1 - bias(), bias() + 1);
    const double digits = std::nearbyint(std::ldexp(std::abs(number), fraction_bits - exponent));
    const double size = std::ldexp(exponent + bias() - 1, fraction_bits) + digits;
    return static_cast<unsigned>(std::min<double>(size, infinity())) |
           (std::signbit(number) ? 0x8000U : 0);
  }
};

template <class Number>
Number reference(Reduction reduction, Number a, Number b) {
  if constexpr (std::is_integral_v<Number>) {
    if (reduction == Reduction::sum) return static_cast<std::uint64_t>(a) + b;
    if (reduction == Reduction::product) return static_cast<std::uint64_t>(a) * b;
  } else {
    const Number result = reduction == Reduction::product ? a * b : a + b;
    if (std::isnan(a) || std::isnan(b) || (reduction <= Reduction::product && std::isnan(result)))
      return std::numeric_limits<Number>::quiet_NaN();
    if (reduction <= Reduction::product) return result;
    if (a == b) return std::signbit(a) == (reduction == Reduction::min) ? a : b;
  }
  return reduction == Reduction::min ? std::min(a, b) : std::max(a, b);
}

/// `combine` and `divide` are the references. The arrays are not aligned, and end in mid-vector.
template <class Stored>
void expect_like_reference(Scalar type, std::vector<Stored> a, std::vector<Stored> b, auto combine,
                           auto divide) {
  const std::size_t bytes = a.size() * sizeof(Stored);
  std::vector<std::byte> memory(2 * bytes + 3);
  std::byte* const first = memory.data() + 1;
  std::byte* const second = first + bytes + 1;
  std::vector<Stored> wanted(a.size());
  const auto check = [&](auto compute) {
    std::memcpy(first, a.data(), bytes);
    std::memcpy(second, b.data(), bytes);
    compute();
    return std::memcmp(first, wanted.data(), bytes) == 0 && first[bytes] == std::byte{};
  };
  for (const Reduction reduction : kReductions) {
    SCOPED_TRACE(std::string(to_string(type)) + " " + std::string(to_string(reduction)));
    for (std::size_t i = 0; i < a.size(); ++i) wanted[i] = combine(reduction, a[i], b[i]);
    for (const codec::Reducer& reducer : codec::supported_reducers(type, reduction)) {
      EXPECT_TRUE(check([&] { reducer.combine(first, first, second, bytes); }));
      EXPECT_TRUE(check([&] { reducer.combine(first, second, first, bytes); }));
    }
  }
  std::transform(a.begin(), a.end(), wanted.begin(), divide);
  for (const codec::Reducer& reducer : codec::supported_reducers(type, Reduction::average))
    EXPECT_TRUE(check([&] { reducer.divide(first, first, 3, bytes); })) << to_string(type);
}

template <class Number>
void expect_plain_type(Scalar type) {
  using Limits = std::numeric_limits<Number>;
  std::vector<Number> a(1001);
  std::vector<Number> b(1001);
  std::memcpy(a.data(), random_bytes(8008, 1).data(), a.size() * sizeof(Number));
  std::memcpy(b.data(), random_bytes(8008, 2).data(), b.size() * sizeof(Number));
  const std::array<Number, 8> odd{0,
                                  static_cast<Number>(-0.0),
                                  1,
                                  Limits::max(),
                                  Limits::lowest(),
                                  Limits::denorm_min(),
                                  Limits::infinity(),
                                  Limits::quiet_NaN()};
  for (std::size_t i = 0; i < 64; ++i)
    std::tie(a[i], b[i]) = std::pair(odd.at(i / 8), odd.at(i % 8));
  expect_like_reference(type, a, b, reference<Number>, [](Number value) {
    return std::isnan(value) ? Limits::quiet_NaN() : static_cast<Number>(value / 3);
  });
}

TEST(Reductions, GiveTheDefinedBitsOnEveryProcessor) {
  expect_plain_type<float>(Scalar::float32);
  expect_plain_type<double>(Scalar::float64);
  expect_plain_type<std::int8_t>(Scalar::int8);
  expect_plain_type<std::uint8_t>(Scalar::uint8);
  expect_plain_type<std::int16_t>(Scalar::int16);
  expect_plain_type<std::uint16_t>(Scalar::uint16);
  expect_plain_type<std::int32_t>(Scalar::int32);
  expect_plain_type<std::uint32_t>(Scalar::uint32);
  expect_plain_type<std::int64_t>(Scalar::int64);
  expect_plain_type<std::uint64_t>(Scalar::uint64);
}

TEST(Reductions, RoundEveryHalfToNearest) {
  for (const auto& [type, half] :
       {std::pair{Scalar::float16, Half{10}}, {Scalar::bfloat16, Half{7}}}) {
    std::vector<std::uint16_t> a;
    std::vector<std::uint16_t> b;
    // Each with one from anywhere, and with one of about its size.
    for (unsigned i = 0; i < 2 * 65'536 + 3; ++i) {
      a.push_back(i);
      b.push_back(i < 65'536 ? i * 40'503 : i ^ (i * 40'503 & 0x8FFFU));
    }
    const Half format = half;
    expect_like_reference(
        type, a, b,
        [&](Reduction reduction, unsigned x, unsigned y) {
          return format.bits(reference(reduction, format.value(x), format.value(y)));
        },
        [&](unsigned x) { return format.bits(format.value(x) / 3); });
  }
}

TEST(Reductions, IgnoreTheRoundingThatTheProgramHasSet) {
  run_ranks(fresh_group(2), [](Group& group) {
    std::array<float, 1> number{group.rank() == 0 ? 1 : 0x1p-30F};
    if (group.rank() == 1) std::fesetround(FE_UPWARD);
    group.all_reduce(number, number, Scalar::float32, Reduction::sum).wait();
    EXPECT_EQ(number[0], 1);
    EXPECT_EQ(std::fegetround(), group.rank() == 1 ? FE_UPWARD : FE_TONEAREST);
  });
}

TEST(Reductions, AverageHalvesWhoseSumWouldOverflow) {
  run_ranks(fresh_group(4), [](Group& group) {
    for (const Algorithm algorithm : collective::algorithms_of(Collective::all_reduce)) {
      std::vector numbers(70'001, Half{10}.bits(40'000 + 4096.0 * group.rank()));
      group
          .all_reduce(numbers, numbers, Scalar::float16, Reduction::average,
                      {.algorithm = algorithm})
          .wait();
      EXPECT_EQ(numbers, std::vector(70'001, Half{10}.bits(46'144)));
    }
  });
}

}  // namespace
}  // namespace farspan::test
