#include "device/cuda_sum.hpp"

#include "base/fail.hpp"
#include "device/backend.hpp"
#include "device/cuda_driver.hpp"
#include "device/sum_kernel.hpp"

namespace farspan::device {
namespace {

static_assert(Summer::kAlignment == alignof(sum_kernel::Quad) &&
              Summer::kBlockBytes == sum_kernel::kBlockBytes &&
              Summer::kRunBlocks == sum_kernel::kRunBlocks);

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

void CudaSumKernel::load() {
  if (function_ != nullptr) return;
  if (sum_image() == nullptr) {
    fail(ErrorCode::unsupported,
         "this farspan was built without nvcc, so it has no checksum kernel for cuda:{}; install "
         "the CUDA toolkit and build it again",
         ordinal_);
  }
  const cuda::ContextScope scope(ordinal_);
  const std::lock_guard lock(loading_);
  const auto check = [&](cuda::Result result) {
    const std::string action = fmt::format("load the checksum kernel on cuda:{}", ordinal_);
    if (const char* fix = fix_for_image(result)) {
      fail(ErrorCode::unsupported, "cannot {}: {}; {}", action, cuda::describe(result), fix);
    }
    cuda::check(result, action);
  };
  if (module_ == nullptr) {
    cuda::Module module = nullptr;
    check(cuda::driver().module_load_data(&module, sum_image()));
    module_ = module;
  }
  // Even a driver that loads lazily loads the code here, so no launch has to.
  cuda::Function function = nullptr;
  check(cuda::driver().module_get_function(&function, module_, sum_kernel::kName));
  function_ = function;
}

void CudaSumKernel::launch(cuda::Stream stream, const std::byte* data, std::size_t stride,
                           std::size_t blocks, std::uint32_t* sums) const {
  if (blocks == 0) return;
  // A misaligned load would kill the context, and the program's own work with it.
  if (cuda::address(data) % Summer::kAlignment != 0 ||
      (blocks > Summer::kRunBlocks && stride % Summer::kAlignment != 0)) {
    fail(ErrorCode::invalid_argument,
         "cannot sum blocks at {:#x} with a stride of {}: both must be multiples of {}",
         cuda::address(data), stride, Summer::kAlignment);
  }
  const cuda::ContextScope scope(ordinal_);
  const auto& driver = cuda::driver();
  cuda::Address mapped = 0;
  cuda::check(driver.mem_host_get_device_pointer(&mapped, sums, 0),
              "find the checksums' place in staging");
  sum_kernel::Job job{data, stride, blocks,
                      reinterpret_cast<std::uint32_t*>(cuda::pointer(mapped))};
  std::array<void*, 1> arguments{&job};
  cuda::check(
      driver.launch_kernel(function_, sum_kernel::share_count(job), 1, 1, sum_kernel::kThreads, 1,
                           1, 0, stream, arguments.data(), nullptr),
      "start the checksum kernel");
}

}  // namespace farspan::device
