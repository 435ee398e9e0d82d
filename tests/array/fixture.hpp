#pragma once

#include <cstring>

#include "array/bodies.hpp"
#include "device/cuda_kernel.hpp"
#include "gpu/fixture.hpp"

namespace farspan::test {

const void* array_image();

using bodies::Number;
using Numbers = std::vector<Number>;

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const ConstBuffer view(values);
  return {view.data(), view.data() + view.size()};
}

template <class T = Number>
std::vector<T> values_of(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

class KernelTest : public GpuPoolTest {
 protected:
  void SetUp() override {
    GpuPoolTest::SetUp();
    if (HasFatalFailure() || IsSkipped()) return;
    for (device::CudaKernel* kernel : {&walk_kernel, &search_kernel, &consume_kernel}) {
      kernel->load();
    }
  }

  /// The double gives each thread one of the host's.
  static bool is_on_double() { return cuda::device_name(0).find("ouble") != std::string::npos; }

  template <class Body>
  void launch(const device::CudaKernel& kernel, Body body) const {
    const bool is_small = is_on_double();
    kernel.launch(static_cast<cuda::Stream>(queue()), is_small ? 2 : 256, is_small ? 24 : 128,
                  &body);
  }

  device::CudaKernel walk_kernel{0, array_image(), "walk", "test"};
  device::CudaKernel search_kernel{0, array_image(), "search", "test"};
  device::CudaKernel consume_kernel{0, array_image(), "consume", "test"};
};

}  // namespace farspan::test
