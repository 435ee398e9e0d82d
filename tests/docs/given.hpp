#pragma once

// The names that the manual's examples take for granted. The GPU is the driver's double.

#include <dlfcn.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <farspan/farspan.hpp>
#include <farspan/kernel.hpp>
#include <fstream>
#include <iostream>
#include <map>

using namespace farspan::literals;
using namespace std::chrono_literals;

#define __global__

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...) != 0)
    throw std::runtime_error(name);
}

inline std::byte* allocate(const char* how) {
  void* context = nullptr;
  std::byte* memory = nullptr;
  driver("cuInit", 0U);
  driver("cuDevicePrimaryCtxRetain", &context, 0);
  driver("cuCtxPushCurrent_v2", context);
  driver(how, &memory, std::size_t{4_MiB}, 1U);
  return memory;
}

/// A kernel that is not shown. One that is runs as a single thread of the host.
inline constexpr auto kAnyKernel = [](auto... /*arguments*/) {};
inline constexpr struct { int x = 0; } blockIdx, blockDim, threadIdx;

struct Given {
  Given() { pool.create("vectors", 4_MiB).close(); }

  decltype(kAnyKernel) score{}, update{};
  farspan::Queue cuda_stream = nullptr;
  std::uint64_t offset = 0, size = 1_MiB, bytes = 4_KiB, step = 256_KiB, i = 0;
  std::byte* device_pointer = allocate("cuMemAlloc_v2");
  std::byte* data = allocate("cuMemAllocManaged");
  std::string url = "farspan://ram-9", path = "vectors.bin";
  farspan::Pool pool = farspan::connect();
  farspan::Region region = pool.create_scratch(4_MiB), table = pool.create_scratch(4_MiB);
  std::vector<float> row = std::vector<float>(1024), first = row, second = row;
  std::vector<float> results = std::vector<float>(128), weights{1, 2};
  std::vector<std::int64_t> indices{7, 900}, starts{0};
  farspan::Buffer k_block{device_pointer, 64}, v_block{device_pointer + 64, 64};
  farspan::Buffer other{device_pointer + 128, 64};
  std::map<std::uint64_t, farspan::Transfer> transfers_by_tag;
  std::array<int, 1> numbers{};
  int *vertices = numbers.data(), *out = numbers.data();
  float* scores = row.data();
};
