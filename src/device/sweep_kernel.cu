#include "device/sweep_kernel.hpp"

namespace farspan::device::sweep_kernel {

extern "C" __global__ void __launch_bounds__(kThreads) farspan_sweep(Job job) {
  run(job, blockIdx.x * kThreads + threadIdx.x, gridDim.x * kThreads);
}

}  // namespace farspan::device::sweep_kernel
