#include "device/cuda_kernel.hpp"

#include "base/fail.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::device {
namespace {

/// What helps if `result` means that the image does not suit the GPU or its driver; else null.
const char* fix_for_image(cuda::Result result) {
  switch (result) {
    case cuda::Result::no_binary_for_gpu: return "it needs compute capability 7.5 or later";
    case cuda::Result::invalid_image:
    case cuda::Result::invalid_ptx:
    case cuda::Result::unsupported_ptx_version:
      return "update the driver, or build farspan with a toolkit that is no newer than it";
    case cuda::Result::jit_compiler_not_found:
      return "install the driver's libnvidia-ptxjitcompiler";
    case cuda::Result::jit_compilation_disabled: return "unset CUDA_DISABLE_PTX_JIT";
    default: return nullptr;
  }
}

}  // namespace

void CudaKernel::load() {
  if (function_ != nullptr) return;
  if (image_ == nullptr) {
    fail(ErrorCode::unsupported,
         "this farspan was built without nvcc, so it has no {} kernel for cuda:{}; install the "
         "CUDA toolkit and build it again",
         title_, ordinal_);
  }
  const cuda::ContextScope scope(ordinal_);
  const std::lock_guard lock(loading_);
  const auto check = [&](cuda::Result result) {
    const std::string action = fmt::format("load the {} kernel on cuda:{}", title_, ordinal_);
    if (const char* fix = fix_for_image(result)) {
      fail(ErrorCode::unsupported, "cannot {}: {}; {}", action, cuda::describe(result), fix);
    }
    cuda::check(result, action);
  };
  if (module_ == nullptr) {
    cuda::Module module = nullptr;
    check(cuda::driver().module_load_data(&module, image_));
    module_ = module;
  }
  // Even a driver that loads lazily loads the code here, so no launch has to.
  cuda::Function function = nullptr;
  check(cuda::driver().module_get_function(&function, module_, name_));
  function_ = function;
}

void CudaKernel::launch(cuda::Stream stream, unsigned blocks, unsigned threads, void* job) const {
  const cuda::ContextScope scope(ordinal_);
  const cuda::Result result = cuda::driver().launch_kernel(function_, blocks, 1, 1, threads, 1, 1,
                                                           0, stream, &job, nullptr);
  if (result != cuda::Result::success)
    cuda::check(result, fmt::format("start the {} kernel", title_));
}

}  // namespace farspan::device
