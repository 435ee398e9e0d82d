#include <array>

#include "bindings.hpp"

namespace farspan::python {
namespace {

/// Each buffer that is made from it shares the mapping, so that no array outlives its memory.
struct SharedMapping {
  Held<Mapping> held;
  bool writes = false;

  /// A copy, since another thread may close it meanwhile.
  [[nodiscard]] Held<Mapping> open() const {
    if (!held.get()) fail(ErrorCode::invalid_argument, "the mapping is closed");
    return held;
  }
};

void map_region(SharedMapping* self, const Held<Region>& region, std::uint64_t budget,
                std::optional<bool> writes, bool prefetch) {
  const Mode mode = writes.value_or(region.get()->mode() == Mode::write) ? Mode::write : Mode::read;
  Mapping mapping = [&] {
    const Unlocked unlocked;
    return region.get()->map({.budget = budget, .mode = mode, .prefetch = prefetch});
  }();
  new (self) SharedMapping{Held(std::move(mapping)), mode == Mode::write};
}

int get_mapped(PyObject* object, Py_buffer* view, int flags) noexcept {
  try {
    if (!nb::inst_ready(object))
      fail(ErrorCode::invalid_argument, "a mapping comes from Region.map");
    const SharedMapping& self = *nb::inst_ptr<SharedMapping>(object);
    auto shared = std::make_unique<Held<Mapping>>(self.open());
    const Mapping& mapping = *shared->get();
    if (PyBuffer_FillInfo(view, object, mapping.data(), static_cast<Py_ssize_t>(mapping.size()),
                          !self.writes, flags) != 0) {
      return -1;
    }
    view->internal = shared.release();
    return 0;
  } catch (const std::exception& error) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

void release_mapped(PyObject* /*object*/, Py_buffer* view) noexcept {
  delete static_cast<Held<Mapping>*>(view->internal);
}

nb::dict map_stats(const SharedMapping& self) {
  const Held<Mapping> held = self.open();
  MapStats stats;
  {
    const Unlocked unlocked;
    stats = held.get()->stats();
  }
  nb::dict fields;
  fields["faults"] = stats.faults;
  fields["misses"] = stats.misses;
  fields["bytes_read"] = stats.bytes_read;
  fields["bytes_written"] = stats.bytes_written;
  fields["bytes_in_vain"] = stats.bytes_in_vain;
  fields["bytes_moved"] = stats.bytes_moved;
  fields["resident_bytes"] = stats.resident_bytes;
  return fields;
}

}  // namespace

void bind_mappings(nb::module_& module) {
  static std::array<PyType_Slot, 3> slots{{
      {Py_bf_getbuffer, reinterpret_cast<void*>(&get_mapped)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(&release_mapped)},
      {0, nullptr},
  }};
  nb::class_<SharedMapping>(module, "Mapping", nb::type_slots(slots.data()))
      .def("__init__", &map_region, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("__len__", [](const SharedMapping& self) { return self.open().get()->size(); })
      .def_prop_ro(
          "serves_system_calls",
          [](const SharedMapping& self) { return self.open().get()->serves_system_calls(); })
      .def("_hint",
           [](const SharedMapping& self, std::string_view word, std::uint64_t offset,
              std::uint64_t size) {
             const Hint hint = to_hint(word);
             const Held<Mapping> held = self.open();
             const Unlocked unlocked;
             held.get()->hint(hint, offset, size);
           })
      .def("_flush",
           [](const SharedMapping& self, Seconds timeout) {
             run_interruptibly([mapping = self.open().get(), deadline = deadline_in(timeout)] {
               mapping->flush(deadline);
             });
           })
      .def("_stats", &map_stats)
      .def("_is_open", [](const SharedMapping& self) { return self.held.get() != nullptr; })
      .def("_let_go", [](SharedMapping& self) { self.held.reset(); });
}

}  // namespace farspan::python
