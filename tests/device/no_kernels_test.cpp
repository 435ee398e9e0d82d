// A build without nvcc.

#include "cuda_double/gpu_support.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

using NoKernels = GpuTest;

TEST_F(NoKernels, SummingIsRefusedWithTheFix) {
  EXPECT_FALSE(has_sum_kernel());
  EXPECT_ERROR(unsupported, "built without nvcc", device::backend("cuda:0").check_can_sum());
  EXPECT_ERROR(unsupported, "install the CUDA toolkit", device::backend("cuda:0").make_summer());
}

TEST_F(NoKernels, ADeviceArrayIsRefusedLikewise) {
  EXPECT_ERROR(unsupported, "no device array kernel", device::backend("cuda:0").check_can_sweep());
}

}  // namespace
}  // namespace farspan::test
