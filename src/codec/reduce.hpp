#pragma once

#include <cstddef>
#include <vector>

#include "farspan/scalar.hpp"

/// Arithmetic on arrays that need not be aligned. The result may be one of the operands. Every
/// processor gives the same bits, whichever operand comes first, so each NaN that results is the
/// same quiet one.
namespace farspan::codec {

struct Reducer {
  /// An average only adds.
  void (*combine)(std::byte* result, const std::byte* a, const std::byte* b, std::size_t bytes);
  void (*divide)(std::byte* result, const std::byte* a, unsigned divisor, std::size_t bytes);
};

/// The fastest that this processor runs.
Reducer reducer(Scalar type, Reduction reduction);
/// All that it runs, fastest first.
std::vector<Reducer> supported_reducers(Scalar type, Reduction reduction);

/// While one exists this thread rounds to nearest and keeps subnormal numbers, whatever its program
/// has set.
class StandardArithmetic {
 public:
  StandardArithmetic();
  StandardArithmetic(const StandardArithmetic&) = delete;
  StandardArithmetic& operator=(const StandardArithmetic&) = delete;
  ~StandardArithmetic();

 private:
  std::uint64_t before_ = 0;
};

}  // namespace farspan::codec
