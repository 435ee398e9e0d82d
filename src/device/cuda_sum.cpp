#include "device/cuda_sum.hpp"

#include "base/fail.hpp"
#include "device/backend.hpp"
#include "device/cuda_memory.hpp"
#include "device/sum_kernel.hpp"

namespace farspan::device {

static_assert(Summer::kAlignment == alignof(sum_kernel::Quad) &&
              Summer::kBlockBytes == sum_kernel::kBlockBytes &&
              Summer::kRunBlocks == sum_kernel::kRunBlocks);

CudaSumKernel::CudaSumKernel(int ordinal)
    : kernel_(ordinal, sum_image(), sum_kernel::kName, "checksum") {}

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
  std::byte* const mapped =
      cuda_address_of_staging(kernel_.ordinal(), reinterpret_cast<std::byte*>(sums));
  sum_kernel::Job job{data, stride, blocks, reinterpret_cast<std::uint32_t*>(mapped)};
  kernel_.launch(stream, sum_kernel::share_count(job), sum_kernel::kThreads, &job);
}

}  // namespace farspan::device
