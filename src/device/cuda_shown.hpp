#pragma once

#include "device/backend.hpp"

namespace farspan::device {

/// Each frame is an allocation of its own, because CUDA maps only whole ones. It stays mapped among
/// the other frames, where a NIC can have it registered, so showing it copies nothing.
std::unique_ptr<ShownMemory> allocate_cuda_shown(int ordinal, std::size_t frames,
                                                 std::size_t frame_bytes,
                                                 std::uint64_t range_bytes);

}  // namespace farspan::device
