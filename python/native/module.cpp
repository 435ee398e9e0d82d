#include "bindings.hpp"

namespace farspan::python {

nb::object to_python(const Error& error) {
  const std::string_view text = error.what();
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
  const nb::object type =
      nb::module_::import_("farspan._errors").attr("BY_CODE")[to_string(error.code()).data()];
  return type(message);
}

namespace {

void bind_region(nb::module_& module) {
  RegionClass type(module, "Region");
  type.def_prop_ro("name", [](const Held<Region>& self) { return self.get()->name(); })
      .def_prop_ro("id", [](const Held<Region>& self) { return self.get()->id(); })
      .def_prop_ro("size", [](const Held<Region>& self) { return self.get()->size(); })
      .def_prop_ro("redundancy",
                   [](const Held<Region>& self) { return self.get()->redundancy().name(); })
      .def("grow",
           [](const Held<Region>& self, std::uint64_t size, Seconds timeout) {
             run_interruptibly([region = self.get(), size, deadline = deadline_in(timeout)] {
               region->grow(size, deadline);
             });
           })
      .def("publish", [](const Held<Region>& self, const nb::bytes& name, Seconds timeout) {
        run_interruptibly([region = self.get(), name = to_text(name),
                           deadline = deadline_in(timeout)] { region->publish(name, deadline); });
      });
  for (const auto& [name, method] : {std::pair{"flush", &Region::flush},
                                     {"refresh", &Region::refresh},
                                     {"close", &Region::close}}) {
    type.def(name, [method = method](const Held<Region>& self, Seconds timeout) {
      run_interruptibly([region = self.get(), method, deadline = deadline_in(timeout)] {
        (*region.*method)(deadline);
      });
    });
  }
  bind_transfers(module, type);
  bind_streams(module, type);
  bind_caches(module, type);
  bind_lookups(type);
}

}  // namespace
}  // namespace farspan::python

NB_MODULE(_native, module) {
  using namespace farspan;
  // Handles in globals and daemon threads outlive the interpreter, which is no fault.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*unused*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nanobind::object raised = python::to_python(error);
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
  module.def("version", &version);
  module.def("parse_size", &parse_size);
  module.def("format_size", &format_size);
  python::bind_region(module);
  python::bind_stores(module);
  python::bind_pool(module);
  python::bind_groups(module);
  python::bind_mappings(module);
  python::bind_machine(module);
  python::bind_file(module);
}
