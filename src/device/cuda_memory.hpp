#pragma once

#include <memory>

#include "device/backend.hpp"
#include "device/cuda_api.hpp"

/// The memory half of the CUDA back end; see Backend for the contracts.
namespace farspan::device {

/// Takes whole pages of the device, usually 2 MiB each. Freeing them waits for no kernel. The
/// device `user` can reach them too.
std::unique_ptr<Memory> allocate_cuda_frames(int ordinal, std::size_t size, int user);
std::size_t cuda_granularity(int ordinal);
cuda::AllocationProperties cuda_frame_properties(int ordinal);
/// Within a ContextScope.
[[noreturn]] void fail_for_lack_of_cuda_memory(int ordinal, std::size_t size);

/// Unpinning would wait for the whole device, so freed staging stays pinned and serves the next
/// request of its size and NUMA node, on any device.
std::unique_ptr<Memory> allocate_cuda_staging(int ordinal, std::size_t size,
                                              std::optional<unsigned> numa_node);
std::byte* cuda_address_of_staging(int ordinal, std::byte* staging);

std::unique_ptr<Memory> allocate_cuda_pinned(int ordinal, std::size_t size,
                                             std::optional<unsigned> numa_node);
std::unique_ptr<Memory> pin_cuda_read_only(int ordinal, ConstBuffer mapping);

ConstBuffer check_cuda_buffer(int ordinal, ConstBuffer buffer);
bool is_cuda_managed(int ordinal, const void* address);
std::uint64_t cuda_allocation_id(int ordinal, const void* address);

}  // namespace farspan::device
