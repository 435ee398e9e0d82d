#include "view.hpp"

#include "base/text.hpp"

namespace farspan::python {
namespace {

using Kind = nb::dlpack::dtype_code;

constexpr std::array<ElementType, 13> kElementTypes{{
    {"bool", Kind::Bool, 1, "?"},
    {"uint8", Kind::UInt, 1, "B"},
    {"uint16", Kind::UInt, 2, "H"},
    {"uint32", Kind::UInt, 4, "I"},
    {"uint64", Kind::UInt, 8, "Q"},
    {"int8", Kind::Int, 1, "b"},
    {"int16", Kind::Int, 2, "h"},
    {"int32", Kind::Int, 4, "i"},
    {"int64", Kind::Int, 8, "q"},
    {"float16", Kind::Float, 2, "e"},
    {"bfloat16", Kind::Bfloat, 2, nullptr},
    {"float32", Kind::Float, 4, "f"},
    {"float64", Kind::Float, 8, "d"},
}};

}  // namespace

const ElementType& element_type(std::string_view name) {
  std::string known;
  for (const ElementType& type : kElementTypes) {
    if (type.name == name) return type;
    known += (known.empty() ? "" : ", ") + std::string(type.name);
  }
  fail(ErrorCode::invalid_argument, "the dtype cannot be {}; use one of {}", quote(name), known);
}

void check_whole(std::uint64_t size, const ElementType& type, std::string_view what) {
  if (size % type.bytes == 0) return;
  fail(ErrorCode::invalid_argument, "{} has {} bytes, which is no whole number of {} elements",
       what, size, type.name);
}

void keep_cupy_stream(nb::list& queue_owners) {
  const nb::object cupy = nb::module_::import_("sys").attr("modules").attr("get")("cupy");
  if (!cupy.is_none()) queue_owners.append(cupy.attr("cuda").attr("get_current_stream")());
}

}  // namespace farspan::python
