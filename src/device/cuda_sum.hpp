#pragma once

#include <cstddef>
#include <cstdint>

#include "device/cuda_kernel.hpp"

namespace farspan::device {

/// sum_kernel.cu as a fat binary for the driver to load. Null if the build had no nvcc.
const void* sum_image();

/// The checksum kernel on one device. Thread-safe.
class CudaSumKernel {
 public:
  explicit CudaSumKernel(int ordinal);

  /// See Backend::check_can_sum.
  void load() { kernel_.load(); }
  /// See Summer::sum. `load` has succeeded.
  void launch(cuda::Stream stream, const std::byte* data, std::size_t stride, std::size_t blocks,
              std::uint32_t* sums) const;

 private:
  CudaKernel kernel_;
};

}  // namespace farspan::device
