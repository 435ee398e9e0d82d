#include "tools/bench_collective/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace farspan::bench_collective {
namespace {

/// The numbers repeat. A prime keeps a misplaced slice from passing.
constexpr unsigned kPeriod = 113;

/// Of a number from 0 to 127, in little-endian order. Among those the larger has the larger bits.
std::uint64_t bits_of(double value, Scalar type) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  switch (type) {
    case Scalar::float64: return std::bit_cast<std::uint64_t>(value);
    case Scalar::float32: return single;
    case Scalar::bfloat16: return single >> 16U;
    case Scalar::float16: return value < 0x1p-14 ? value * 0x1p24 : (single >> 13U) - (112U << 10U);
    default: return static_cast<std::uint64_t>(value);
  }
}

}  // namespace

Numbers::Numbers(Scalar type, std::optional<Reduction> reduction, unsigned ranks)
    : type_(type), reduction_(reduction), ranks_(ranks) {}

/// Only a few ranks add to each sum or product, which keeps it exact.
double Numbers::value(unsigned rank, unsigned phase) const {
  const bool counts = (rank + phase) % ranks_ < 4;
  if (reduction_ == Reduction::product) return counts ? 1 + (rank + phase) % 3 : 1;
  if (reduction_ == Reduction::sum || reduction_ == Reduction::average)
    return counts ? 1 + (rank * 7 + phase) % 31 : 0;
  return (rank * 37 + phase) % kPeriod;
}

void Numbers::fill(Buffer input, unsigned rank) const {
  const std::size_t element = size_of(type_);
  std::vector<std::byte> period(kPeriod * element);
  for (unsigned phase = 0; phase < kPeriod; ++phase) {
    const std::uint64_t bits = bits_of(value(rank, phase), type_);
    std::memcpy(&period[phase * element], &bits, element);
  }
  for (std::size_t at = 0; at < input.size(); at += period.size())
    std::copy_n(period.data(), std::min(period.size(), input.size() - at), input.data() + at);
}

std::uint64_t Numbers::count_wrong(ConstBuffer output, std::optional<unsigned> rank,
                                   std::uint64_t first) const {
  std::vector<std::uint64_t> wanted;
  for (unsigned phase = 0; phase < kPeriod; ++phase) {
    double result = value(rank.value_or(0), phase);
    for (unsigned other = 1; !rank && other < ranks_; ++other) {
      const double next = value(other, phase);
      result = reduction_ == Reduction::product ? result * next
               : reduction_ == Reduction::min   ? std::min(result, next)
               : reduction_ == Reduction::max   ? std::max(result, next)
                                                : result + next;
    }
    wanted.push_back(bits_of(reduction_ == Reduction::average ? result / ranks_ : result, type_));
  }
  // An average may be rounded at each of its few terms.
  const std::uint64_t slack = reduction_ == Reduction::average && type_ <= Scalar::float64 ? 4 : 0;
  const std::size_t element = size_of(type_);
  std::uint64_t wrong = 0;
  unsigned phase = first % kPeriod;
  for (std::size_t at = 0; at < output.size(); at += element) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, output.data() + at, element);
    wrong += std::max(bits, wanted[phase]) - std::min(bits, wanted[phase]) > slack ? 1 : 0;
    phase = phase + 1 == kPeriod ? 0 : phase + 1;
  }
  return wrong;
}

}  // namespace farspan::bench_collective
