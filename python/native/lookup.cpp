#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"

namespace farspan::python {
namespace {

template <class Number, std::size_t kDimensions = 1>
using Array = nb::ndarray<Number, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;

template <class Wanted>
Wanted to_array(nb::handle object, const char* name, const char* kind) {
  Wanted array;
  // Converting would also turn fractions into indices, and fill a copy of the results.
  if (nb::try_cast(object, array, false) && array.is_valid()) return array;
  fail(ErrorCode::invalid_argument, "{} must be a contiguous array on the host: {}", name, kind);
}

Scalar to_scalar(std::string_view name) {
  if (name == "float32") return Scalar::float32;
  if (name == "float16") return Scalar::float16;
  if (name == "bfloat16") return Scalar::bfloat16;
  fail(ErrorCode::invalid_argument, R"(dtype is "float32", "float16" or "bfloat16", not "{}")",
       name);
}

Pooling to_pooling(std::string_view name) {
  if (name == "sum") return Pooling::sum;
  if (name == "mean") return Pooling::mean;
  fail(ErrorCode::invalid_argument, R"(pooling is "sum" or "mean", not "{}")", name);
}

std::tuple<std::uint64_t, std::uint64_t, std::string> look_up(
    const Held<Region>& self, nb::handle results, nb::handle indices, nb::handle starts,
    nb::handle weights, std::uint64_t offset, std::optional<std::uint64_t> rows,
    std::string_view type, std::string_view pooling, bool on_nodes, Seconds timeout) {
  const auto out =
      to_array<Array<float, 2>>(results, "results", "writable float32, a row for each bag");
  const auto all = to_array<Array<const std::int64_t>>(indices, "indices", "int64, one dimension");
  const auto first = to_array<Array<const std::int64_t>>(starts, "starts", "int64, one dimension");
  Array<const float> factors;
  if (!weights.is_none()) {
    factors = to_array<Array<const float>>(weights, "weights", "float32, one dimension");
    if (factors.size() != all.size()) {
      fail(ErrorCode::invalid_argument, "there are {} indices and {} weights", all.size(),
           factors.size());
    }
  }
  if (out.shape(1) == 0 || out.shape(1) > UINT32_MAX) {
    fail(ErrorCode::invalid_argument, "results cannot have rows of {} numbers", out.shape(1));
  }
  const Region& region = *self.get();
  Table table{
      .offset = offset, .width = static_cast<std::uint32_t>(out.shape(1)), .type = to_scalar(type)};
  const std::uint64_t row_bytes = out.shape(1) * (table.type == Scalar::float32 ? 4 : 2);
  table.rows = rows.value_or((region.size() - std::min(offset, region.size())) / row_bytes);
  const LookupOptions options{to_pooling(pooling), on_nodes, deadline_in(timeout)};

  Bags bags{{all.data(), all.size()}, {first.data(), first.size()}};
  if (factors.is_valid()) bags.weights = {factors.data(), factors.size()};
  Lookup lookup = [&] {
    const Unlocked unlocked;
    return region.lookup(table, bags, {out.data(), out.size()}, options);
  }();
  wait_interruptibly([&](Duration slice) { return lookup.wait_for(slice); });
  const LookupReport report = lookup.wait();
  return {report.rows_on_nodes, report.rows_on_client, report.reason};
}

}  // namespace

void bind_lookups(RegionClass& region) {
  region.def("lookup", &look_up, nb::arg().none(), nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
}

}  // namespace farspan::python
