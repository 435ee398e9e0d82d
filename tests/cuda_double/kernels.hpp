#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

/// How kernels run on the double. It ignores the image given to cuModuleLoadData, and looks the
/// name given to cuModuleGetFunction up among the host bodies that plug-ins have registered.
///
/// A plug-in is a shared library, listed in CUDA_DOUBLE_KERNELS (paths joined by ':'). It needs
/// only this header, and works under any program:
///
///     void scale(const Block& block, float* data, unsigned count, float factor) {
///       float* values = block.on_host(data, count);
///       for (unsigned thread = 0; thread < block.threads.x; ++thread) {
///         scale_one(values, count, factor, block.index.x * block.threads.x + thread);
///       }
///     }
///     CUDA_DOUBLE_KERNELS(registry) { registry.add("scale", scale); }
///
/// In CMake, farspan_double_kernels builds a plug-in, farspan_gpu_test takes it as KERNELS, and
/// farspan_double_environment gives the variables for any other test.
namespace farspan::cuda_double {

struct Dimensions {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

/// One thread block of a launch. A body is called once for each, in no order and on several
/// threads at once, and does the work of all of the block's threads. It must not call CUDA.
struct Block {
  Dimensions index;    ///< blockIdx
  Dimensions grid;     ///< gridDim
  Dimensions threads;  ///< blockDim
  unsigned shared_bytes = 0;
  void* (*translate)(const void* device_pointer, std::size_t bytes) = nullptr;

  /// Where the body can touch `count` elements at a device pointer, which itself would fault.
  /// Aborts unless all of them are memory of the kernel's device, or mapped host memory.
  template <class T>
  [[nodiscard]] T* on_host(T* device_pointer, std::size_t count) const {
    return static_cast<T*>(translate(device_pointer, count * sizeof(T)));
  }
};

/// The bytes of each argument, as they were at the launch.
using Arguments = std::vector<std::vector<std::byte>>;

struct Kernel {
  std::vector<std::size_t> argument_sizes;
  std::function<void(const Block&, const Arguments&)> body;
};

struct Registry {
  std::vector<std::pair<std::string, Kernel>> kernels;

  /// `Parameters` are those of the __global__ function.
  template <class... Parameters>
  void add(std::string name, void (*body)(const Block&, Parameters...)) {
    const auto unpack = [body](const Block& block, const Arguments& arguments) {
      [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        body(block, read<Parameters>(arguments[kIndex])...);
      }
      (std::index_sequence_for<Parameters...>{});
    };
    kernels.emplace_back(std::move(name), Kernel{{sizeof(Parameters)...}, unpack});
  }

 private:
  template <class T>
  static T read(const std::vector<std::byte>& bytes) {
    T value{};
    std::memcpy(static_cast<void*>(&value), bytes.data(), bytes.size());
    return value;
  }
};

}  // namespace farspan::cuda_double

/// Starts the definition of a plug-in's entry point.
#define CUDA_DOUBLE_KERNELS(registry)                                         \
  extern "C" __attribute__((visibility("default"))) void cuda_double_kernels( \
      ::farspan::cuda_double::Registry& registry)  // NOLINT(bugprone-macro-parentheses)
