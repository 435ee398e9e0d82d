// Adds up numbers that take four times the GPU memory that they are given, in three ways: plain
// managed memory, managed memory with a guide, and a stream from a pool. It fills the rest of the
// GPU, so run it on an idle one.
//
// Usage: managed_vs_stream [--time] [MiB]

#include <cuda.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <farspan/farspan.hpp>
#include <functional>
#include <iostream>
#include <numeric>
#include <string>

using namespace farspan::literals;

namespace {

constexpr int kPasses = 3;

// As text, so that the example needs no nvcc. Each thread adds every n-th number to the total.
constexpr const char* kKernel = R"(
.version 6.3
.target sm_60
.address_size 64
.visible .entry add_up(.param .u64 numbers, .param .u64 count, .param .u64 total) {
  .reg .pred done;
  .reg .u32 block, blocks, thread, threads;
  .reg .u64 base, end, at, step, place, value, sum;
  ld.param.u64 base, [numbers];
  ld.param.u64 end, [count];
  mov.u32 block, %ctaid.x;
  mov.u32 blocks, %nctaid.x;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  cvt.u64.u32 at, thread;
  mad.wide.u32 at, block, threads, at;
  mul.wide.u32 step, blocks, threads;
  mov.u64 sum, 0;
next:
  setp.ge.u64 done, at, end;
  @done bra finish;
  mad.lo.u64 place, at, 8, base;
  ld.u64 value, [place];
  add.u64 sum, sum, value;
  add.u64 at, at, step;
  bra next;
finish:
  ld.param.u64 place, [total];
  red.add.u64 [place], sum;
  ret;
})";

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = "unknown error";
  cuGetErrorString(result, &text);
  throw std::runtime_error(std::string("CUDA: ") + text);
}

std::uint64_t* allocate_managed(std::uint64_t size) {
  CUdeviceptr address = 0;
  check(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  return reinterpret_cast<std::uint64_t*>(address);
}

void release(const void* memory) { check(cuMemFree(reinterpret_cast<CUdeviceptr>(memory))); }

class Comparison {
 public:
  Comparison(std::uint64_t size, bool is_timed) : size_(size), is_timed_(is_timed) {
    CUdevice device = 0;
    CUcontext context = nullptr;
    CUmodule module = nullptr;
    check(cuInit(0));
    check(cuDeviceGet(&device, 0));
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxPushCurrent(context));
    check(cuModuleLoadData(&module, kKernel));
    check(cuModuleGetFunction(&kernel_, module, "add_up"));
    check(cuStreamCreate(&queue_, CU_STREAM_NON_BLOCKING));
    total_ = allocate_managed(8);
  }

  void plain() {
    on_managed_memory([&](const std::uint64_t* numbers) {
      measure("plain managed memory", [&] {
        for (std::uint64_t at = 0; at < size_; at += chunk_) launch(numbers + at / 8, chunk_);
      });
    });
  }

  void guided() {
    on_managed_memory([&](const std::uint64_t* numbers) {
      farspan::ManagedGuide guide({numbers, size_}, {.device = "cuda:0", .budget = budget_});
      measure("guided managed memory", [&] {
        for (std::uint64_t at = 0; at < size_; at += chunk_) {
          guide.use(at, chunk_, queue_);
          launch(numbers + at / 8, chunk_);
        }
      });
      const farspan::ManagedStats stats = guide.stats();
      std::cout << "  " << stats.hits << " of " << stats.hits + stats.misses
                << " pages were there or on their way\n";
    });
  }

  void stream() {
    farspan::Pool pool = farspan::connect("embedded");
    farspan::Region region = pool.create_scratch(size_);
    for (auto& chunk : region.stream({.budget = budget_, .mode = farspan::Mode::write})) {
      const auto numbers = chunk.as<std::uint64_t>();
      std::iota(numbers.begin(), numbers.end(), chunk.offset() / 8 + 1);
    }
    measure("stream", [&] {
      for (auto& chunk : region.stream(
               {.device = "cuda:0", .budget = budget_, .queue = queue_, .chunk_bytes = chunk_})) {
        launch(chunk.data(), chunk.size());
      }
    });
  }

 private:
  /// Plain managed memory has no budget, so the GPU is left with little more than that.
  void on_managed_memory(const std::function<void(const std::uint64_t*)>& run) const {
    std::size_t free = 0;
    std::size_t total = 0;
    CUdeviceptr ballast = 0;
    check(cuMemGetInfo(&free, &total));
    if (free > budget_ + 64_MiB) check(cuMemAlloc(&ballast, free - budget_ - 64_MiB));
    std::uint64_t* numbers = allocate_managed(size_);
    std::iota(numbers, numbers + size_ / 8, std::uint64_t{1});
    run(numbers);
    release(numbers);
    if (ballast != 0) check(cuMemFree(ballast));
  }

  void launch(const void* numbers, std::uint64_t size) {
    std::uint64_t count = size / 8;
    std::array<void*, 3> arguments{static_cast<void*>(&numbers), &count,
                                   static_cast<void*>(&total_)};
    check(cuLaunchKernel(kernel_, 128, 1, 1, 256, 1, 1, 0, queue_, arguments.data(), nullptr));
  }

  void measure(const std::string& way, const std::function<void()>& pass) {
    *total_ = 0;
    const auto start = std::chrono::steady_clock::now();
    for (int each = 0; each < kPasses; ++each) pass();
    check(cuStreamSynchronize(queue_));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const std::uint64_t count = size_ / 8;
    if (*total_ != count / 2 * (count + 1) * kPasses) throw std::runtime_error(way + ": wrong sum");
    std::cout << way << ": the sum is right";
    if (is_timed_) std::cout << ", " << kPasses * size_ / taken.count() / 1e9 << " GB/s";
    std::cout << '\n';
  }

  const std::uint64_t size_;
  const std::uint64_t budget_ = size_ / 4;
  const std::uint64_t chunk_ = budget_ / 8;
  const bool is_timed_;
  CUfunction kernel_ = nullptr;
  CUstream queue_ = nullptr;
  std::uint64_t* total_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  const bool is_timed = argc > 1 && std::string(argv[1]) == "--time";
  const int given = is_timed ? 2 : 1;
  const std::string mebibytes = argc > given ? argv[given] : "2048";
  if (argc > given + 1 || mebibytes.empty() || mebibytes.size() > 7 ||
      mebibytes.find_first_not_of("0123456789") != std::string::npos) {
    std::cerr << "usage: managed_vs_stream [--time] [MiB]\n";
    return 2;
  }
  // Rounded, so that a chunk is whole pages.
  Comparison comparison(std::max(std::stoul(mebibytes) / 64, 1UL) * 64_MiB, is_timed);
  comparison.plain();
  comparison.guided();
  comparison.stream();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
