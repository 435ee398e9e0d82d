#include "device/place_kernel.hpp"

namespace farspan::device::place_kernel {
namespace {

using Status = ::cuda::atomic_ref<std::uint32_t, ::cuda::thread_scope_system>;
constexpr unsigned kWarp = 32;

struct BlockCrew {
  __device__ bool leads() const { return threadIdx.x == 0; }
  __device__ unsigned gang() const { return threadIdx.x / kWarp; }
  __device__ unsigned gangs() const { return kThreads / kWarp; }
  /// Waits for all, orders their memory accesses, and returns whether any said yes.
  __device__ bool meet(bool vote) const { return __syncthreads_or(vote) != 0; }

  __device__ std::uint32_t load(std::uint32_t* status) const {
    return Status(*status).load(::cuda::memory_order_acquire);
  }
  __device__ void store(std::uint32_t* status, std::uint32_t value) const {
    Status(*status).store(value, ::cuda::memory_order_release);
  }

  /// A NIC fills the same buffers again and again, so no load may come from a cache.
  __device__ void copy(std::byte* to, const std::byte* from, std::size_t size) const {
#pragma unroll 4
    for (std::size_t at = threadIdx.x % kWarp; at < size / sizeof(uint4); at += kWarp)
      reinterpret_cast<uint4*>(to)[at] = __ldcv(reinterpret_cast<const uint4*>(from) + at);
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) farspan_place(Job job) {
  run(job, BlockCrew());
}

}  // namespace farspan::device::place_kernel
