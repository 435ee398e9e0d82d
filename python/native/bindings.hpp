#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/fail.hpp"
#include "farspan/farspan.hpp"
#include "waiting.hpp"

/// The module farspan._native. It is no public interface: the package wraps it.
namespace farspan::python {

using Seconds = std::optional<double>;
using RegionClass = nb::class_<Held<Region>>;

void bind_file(nb::module_& module);
void bind_groups(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_tenants(nb::class_<Held<Pool>>& pool);
void bind_transfers(nb::module_& module, RegionClass& region);
void bind_streams(nb::module_& module, RegionClass& region);
void bind_caches(nb::module_& module, RegionClass& region);
void bind_lookups(RegionClass& region);
void bind_mappings(nb::module_& module);
void bind_stores(nb::module_& module);

/// The exception that stands for it.
nb::object to_python(const Error& error);
std::uint64_t to_offset(nb::handle value);

/// A CUDA stream's handle, as Python passes it.
inline Queue to_queue(std::uintptr_t handle) {
  return reinterpret_cast<Queue>(handle);  // NOLINT(performance-no-int-to-ptr)
}

inline Hint to_hint(std::string_view word) {
  if (word == "will_need") return Hint::will_need;
  if (word == "done_with") return Hint::done_with;
  if (word == "read_mostly") return Hint::read_mostly;
  fail(ErrorCode::invalid_argument,
       R"(the hint is "will_need", "done_with" or "read_mostly", not "{}")", word);
}

inline std::string to_text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace farspan::python
