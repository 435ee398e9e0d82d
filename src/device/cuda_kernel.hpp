#pragma once

#include <atomic>
#include <mutex>

#include "device/cuda_api.hpp"

namespace farspan::device {

/// One of our kernels on one device. Thread-safe. It is never unloaded, since that would wait for
/// the whole device.
class CudaKernel {
 public:
  /// `image` is null if the build had no nvcc. `title` is for messages.
  CudaKernel(int ordinal, const void* image, const char* name, const char* title)
      : ordinal_(ordinal), image_(image), name_(name), title_(title) {}

  [[nodiscard]] int ordinal() const { return ordinal_; }
  /// The first call may wait for the whole device. Throws unsupported, with the cause and the fix.
  void load();
  /// `load` has succeeded. `job` is the kernel's one argument.
  void launch(cuda::Stream stream, unsigned blocks, unsigned threads, void* job) const;

 private:
  int ordinal_;
  const void* image_;
  const char* name_;
  const char* title_;
  std::mutex loading_;
  cuda::Module module_ = nullptr;  // Guarded by loading_.
  std::atomic<cuda::Function> function_{nullptr};
};

}  // namespace farspan::device
