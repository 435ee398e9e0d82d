#pragma once

#include "farspan/file.hpp"

namespace farspan::device {

/// As farspan::load_file, but its errors do not name the file.
LoadResult load_file(const std::string& path, std::uint64_t offset, Buffer destination,
                     const LoadOptions& options);

}  // namespace farspan::device
