#include "tools/demo/search.hpp"

#include <algorithm>
#include <cmath>

#include "tools/demo/gpu_search.hpp"
#include "tools/demo/host_search.hpp"

namespace farspan::demo {
namespace {

/// How many rows are tried for each query.
constexpr std::uint64_t kTries = 8;

/// Widens 16-bit elements where they lie, from the back, so that none is overwritten unread.
template <class Narrow>
void widen_in_place(float* values, std::uint64_t count) {
  for (std::uint64_t index = count; index-- > 0;) {
    Narrow element{};
    std::memcpy(&element, reinterpret_cast<std::byte*>(values) + index * sizeof element,
                sizeof element);
    values[index] = widen(element);
  }
}

void read_row(const Matrix& matrix, std::uint64_t row, float* out) {
  const Shape& shape = matrix.shape();
  matrix.read(row, 1, reinterpret_cast<std::byte*>(out));
  if (shape.element == Element::float16) widen_in_place<Float16>(out, shape.columns);
  if (shape.element == Element::bfloat16) widen_in_place<BFloat16>(out, shape.columns);
}

}  // namespace

Queries::Queries(const Matrix& matrix, std::uint32_t count)
    : rows_(count), values_(Pages::anonymous(count * matrix.shape().columns * sizeof(float))) {
  const Shape& shape = matrix.shape();
  for (std::uint64_t query = 0; query < count; ++query) {
    float* out = values() + query * shape.columns;
    for (std::uint64_t tried = 0; tried < kTries; ++tried) {
      rows_[query] = (query * shape.rows / count + tried) % shape.rows;
      read_row(matrix, rows_[query], out);
      if (std::all_of(out, out + shape.columns, [](float x) { return std::isfinite(x); })) break;
    }
  }
}

std::unique_ptr<Search> make_search(Device device, const Shape& shape, const Queries& queries,
                                    std::uint32_t neighbours) {
  if (device.is_host()) return make_host_search(shape, queries, neighbours);
  return make_gpu_search(device, shape, queries, neighbours);
}

}  // namespace farspan::demo
