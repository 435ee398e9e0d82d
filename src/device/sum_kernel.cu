#include "device/sum_kernel.hpp"

namespace farspan::device::sum_kernel {
namespace {

__device__ const Tables kTables = make_tables();

struct EachThread {
  template <class Step>
  __device__ __forceinline__ void operator()(Step step) const {
    step(threadIdx.x);
    __syncthreads();
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) farspan_sum(Job job) {
  __shared__ Shared shared;
  run(share_of(job, blockIdx.x), kTables, shared, EachThread{});
}

}  // namespace farspan::device::sum_kernel
