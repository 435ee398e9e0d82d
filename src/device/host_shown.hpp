#pragma once

#include "device/backend.hpp"

namespace farspan::device {

/// The frames are a memfd, whose pages can be mapped twice.
std::unique_ptr<ShownMemory> allocate_host_shown(std::size_t frames, std::size_t frame_bytes,
                                                 std::uint64_t range_bytes);

}  // namespace farspan::device
