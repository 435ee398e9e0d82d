#pragma once

#include <optional>
#include <vector>

#include "farspan/buffer.hpp"
#include "farspan/scalar.hpp"

namespace farspan::bench_collective {

/// Inputs whose results are known, in every type and for any number of ranks.
class Numbers {
 public:
  Numbers(Scalar type, std::optional<Reduction> reduction, unsigned ranks);

  /// What `rank` gives.
  void fill(Buffer input, unsigned rank) const;
  /// How many elements differ from the input of `rank`, or from the reduction of all inputs, from
  /// its element `first` on.
  [[nodiscard]] std::uint64_t count_wrong(ConstBuffer output, std::optional<unsigned> rank,
                                          std::uint64_t first) const;

 private:
  [[nodiscard]] double value(unsigned rank, unsigned phase) const;

  const Scalar type_;
  const std::optional<Reduction> reduction_;
  const unsigned ranks_;
};

}  // namespace farspan::bench_collective
