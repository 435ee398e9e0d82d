#include "farspan/file.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "device/file_load.hpp"

namespace farspan {

LoadResult load_file(const std::string& path, std::uint64_t offset, Buffer destination,
                     const LoadOptions& options) {
  return with_context([&] { return "cannot load " + quote(path); },
                      [&] { return device::load_file(path, offset, destination, options); });
}

}  // namespace farspan
