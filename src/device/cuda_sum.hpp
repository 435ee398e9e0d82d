#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "device/cuda_api.hpp"

namespace farspan::device {

/// sum_kernel.cu as a fat binary for the driver to load. Null if the build had no nvcc.
const void* sum_image();

/// The checksum kernel on one device. Thread-safe. It is never unloaded, since that would wait for
/// the whole device.
class CudaSumKernel {
 public:
  explicit CudaSumKernel(int ordinal) : ordinal_(ordinal) {}

  /// See Backend::check_can_sum.
  void load();
  /// See Summer::sum. `load` has succeeded.
  void launch(cuda::Stream stream, const std::byte* data, std::size_t stride, std::size_t blocks,
              std::uint32_t* sums) const;

 private:
  int ordinal_;
  std::mutex loading_;
  cuda::Module module_ = nullptr;  // Guarded by loading_.
  std::atomic<cuda::Function> function_{nullptr};
};

}  // namespace farspan::device
