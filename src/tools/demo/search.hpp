#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/pages.hpp"
#include "farspan/device.hpp"
#include "tools/demo/matrix.hpp"

namespace farspan::demo {

inline constexpr std::uint32_t kMaxQueries = 1U << 20U;
inline constexpr std::uint32_t kMaxNeighbours = 1024;

/// Vectors to search for: rows of the matrix, evenly spread, as float32. A row that holds NaN or
/// infinity is near to nothing, so one soon after it is taken instead if there is one.
class Queries {
 public:
  Queries(const Matrix& matrix, std::uint32_t count);

  [[nodiscard]] std::uint32_t count() const { return rows_.size(); }
  /// The row that a query was taken from.
  [[nodiscard]] std::uint32_t row(std::uint32_t query) const { return rows_[query]; }
  /// One query after the other.
  [[nodiscard]] float* values() const { return reinterpret_cast<float*>(values_.data()); }

 private:
  std::vector<std::uint32_t> rows_;
  Pages values_;
};

/// For each query in turn, its neighbours from the nearest to the farthest.
using Answers = std::vector<Neighbour>;

/// An exact search for the rows nearest to each query, by Euclidean distance summed in float32.
/// The answers do not depend on how the rows are cut into calls of `scan`, nor on their order.
class Search {
 public:
  virtual ~Search() = default;

  /// The CUDA stream that `scan` works in. Null on the host.
  [[nodiscard]] virtual Queue queue() const = 0;
  /// Compares `count` rows, in the device's memory and numbered from `first`, with every query.
  /// On a GPU it only queues the work.
  virtual void scan(const std::byte* rows, std::uint64_t first, std::uint64_t count) = 0;
  /// Waits for the scans and returns their answers. The next scan starts a new search.
  virtual Answers finish() = 0;
};

/// The fastest search that `device` can run. `queries` must outlive it.
std::unique_ptr<Search> make_search(Device device, const Shape& shape, const Queries& queries,
                                    std::uint32_t neighbours);

}  // namespace farspan::demo
