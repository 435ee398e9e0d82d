#include "farspan/file.hpp"

#include "bindings.hpp"
#include "borrowed.hpp"

namespace farspan::python {

void bind_file(nb::module_& module) {
  module.def("load_file", [](const nb::bytes& path, std::uint64_t offset, nb::handle buffer,
                             std::uintptr_t queue, const std::string& cufile, Seconds timeout) {
    const std::string name = to_text(path);
    const Borrowed borrowed(buffer, true, to_queue(queue));
    const LoadOptions options{.device = borrowed.device(),
                              .queue = to_queue(queue),
                              .cufile = cufile,
                              .deadline = deadline_in(timeout)};
    const Unlocked unlocked;
    const LoadResult result = load_file(name, offset, borrowed.buffer(), options);
    return std::pair(result.method, result.reason);
  });
}

}  // namespace farspan::python
