#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cuda_double/bus.hpp"
#include "cuda_double/control.hpp"
#include "cuda_double/extra_api.hpp"
#include "device/backend.hpp"
#include "device/cuda_driver.hpp"

/// What a test needs to act as a CUDA program, on the double and on a real GPU alike.
namespace farspan::test {

using Bytes = std::vector<std::byte>;

/// Skips without a GPU, or fails if FARSPAN_REQUIRE_GPU is set. During the test cuda:0 is current.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

 private:
  std::optional<cuda::ContextScope> scope_;
};

/// Throws on a real driver. Suites that call it have "OnDouble" in their name, and are left out
/// there.
cuda_double::Control& cuda_double();
/// Lets a test act as a NIC. Throws likewise.
cuda_double::Bus& cuda_double_bus();

/// Holds the double, and in "old" one that lacks what recent drivers have added.
std::filesystem::path folder_of_double();
/// Expects that `check` succeeds in a fresh process that has `variable` set. That process runs the
/// test again up to here.
void expect_in_fresh_process(const char* variable, const std::string& value,
                             const std::function<::testing::AssertionResult()>& check);

/// Whether the build has the checksum kernel, which takes nvcc.
bool has_sum_kernel();

struct ExtraDriver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_CUDA_MEMBER(name, symbol, parameters) cuda::Result(*name) parameters = nullptr;
  using Address = cuda::Address;
  using CaptureMode = cuda::CaptureMode;
  using Context = cuda::Context;
  using Graph = cuda::Graph;
  using Stream = cuda::Stream;
  FARSPAN_CUDA_EXTRA_FUNCTIONS(FARSPAN_CUDA_MEMBER)
#undef FARSPAN_CUDA_MEMBER
};

const ExtraDriver& extra_driver();

/// Throws unless `result` is success.
void must(cuda::Result result);

/// Blocking copies to and from cuda:0, on a stream that waits for no other.
void upload(void* destination, ConstBuffer source);
Bytes download(const void* source, std::size_t size);

/// Says where they first differ, instead of printing megabytes.
::testing::AssertionResult same_bytes(ConstBuffer actual, ConstBuffer expected);

inline Bytes filled(std::size_t size, unsigned char value) { return Bytes(size, std::byte{value}); }

/// Memory of cuda:0 that can be freed while other streams are busy.
class DeviceBytes {
 public:
  explicit DeviceBytes(const Bytes& contents);

  [[nodiscard]] std::byte* data() const { return memory_->data(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] Bytes contents() const { return download(data(), size_); }

 private:
  std::unique_ptr<device::Memory> memory_;
  std::size_t size_;
};

/// Memory of the current device from cuMemAlloc, whose release waits for the whole device.
class PlainMemory {
 public:
  explicit PlainMemory(std::size_t size) { must(cuda::driver().mem_alloc(&address_, size)); }
  PlainMemory(const PlainMemory&) = delete;
  PlainMemory& operator=(const PlainMemory&) = delete;
  ~PlainMemory() { cuda::driver().mem_free(address_); }

  [[nodiscard]] std::byte* data() const { return cuda::pointer(address_); }

 private:
  cuda::Address address_ = 0;
};

/// Queue work in `queue`, as a program's kernels would.
void queue_fill(Queue queue, void* destination, unsigned char value, std::size_t size);
void queue_copy(Queue queue, void* destination, const void* source, std::size_t size);
void queue_pause(Queue queue, std::chrono::milliseconds length);

/// Holds up a queue until it is opened or destroyed, as a long kernel would. It gives way after
/// ten seconds, so that whatever wrongly waits for it ends, and the test fails. The driver runs
/// one host function at a time, so only one gate or pause can hold at once.
class Gate {
 public:
  explicit Gate(Queue queue);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open();
  /// False once it has been opened or has given way.
  [[nodiscard]] bool holds() const;

 private:
  struct State;
  State* state_;
};

}  // namespace farspan::test
