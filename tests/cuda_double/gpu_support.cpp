#include "cuda_double/gpu_support.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>

#include "base/units.hpp"
#include "device/cuda_sum.hpp"
#include "farspan/error.hpp"

namespace farspan::test {
namespace {

void* driver_symbol(const char* symbol) {
  cuda::driver();
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(library, symbol);
}

cuda_double::Control* find_double() {
  void* entry = driver_symbol("cuda_double_control");
  return entry != nullptr ? reinterpret_cast<cuda_double::Control* (*)()>(entry)() : nullptr;
}

cuda::Stream stream_of(Queue queue) { return static_cast<cuda::Stream>(queue); }

/// The stream and the pinned memory of `upload` and `download`.
struct Shuttle {
  static constexpr std::size_t kBytes = 4_MiB + 12_KiB;  // No size that a test gives its staging.

  static Shuttle& get() {
    static auto& shuttle = *new Shuttle;
    return shuttle;
  }

  std::mutex mutex;
  cuda::OwnedStream stream{0};
  std::unique_ptr<device::Memory> pinned = device::backend("cuda:0").allocate_staging(kBytes);
};

/// Fills and copies are kernels, and loading one on first use may wait for the whole device.
void load_driver_kernels() {
  const DeviceBytes bytes(filled(2_MiB, 0));
  const cuda::OwnedStream stream(0);
  for (const std::size_t offset : {0, 1}) {
    queue_fill(stream.get(), bytes.data() + offset, 0, 1_MiB - offset);
    queue_copy(stream.get(), bytes.data() + offset, bytes.data() + 1_MiB, 1_MiB - offset);
  }
}

}  // namespace

void GpuTest::SetUp() {
  // Streams that share a hardware channel wait for each other, which would look like a missed
  // overlap. There are only 8 channels unless the driver is told otherwise when it starts.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // NOLINT(concurrency-mt-unsafe)
  try {
    scope_.emplace(0);
    load_driver_kernels();
  } catch (const Error& error) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (std::getenv("FARSPAN_REQUIRE_GPU") != nullptr || scope_) FAIL() << error.what();
    GTEST_SKIP() << "this test needs a GPU: " << error.what();
  }
}

void GpuTest::TearDown() {
  if (scope_ && find_double() != nullptr) cuda_double().repair();
}

cuda_double::Control& cuda_double() {
  auto* control = find_double();
  if (control == nullptr) throw std::logic_error("this test needs the double of the CUDA driver");
  return *control;
}

cuda_double::Bus& cuda_double_bus() {
  cuda_double();
  return *reinterpret_cast<cuda_double::Bus* (*)()>(driver_symbol("cuda_double_bus"))();
}

std::filesystem::path folder_of_double() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
         "cuda_double";
}

void expect_in_fresh_process(const char* variable, const std::string& value,
                             const std::function<::testing::AssertionResult()>& check) {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const char* found = std::getenv(variable);
  const auto before = found != nullptr ? std::optional<std::string>(found) : std::nullopt;
  setenv(variable, value.c_str(), 1);
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(
      {
        const auto outcome = check();
        std::cerr << outcome.message();
        _exit(outcome ? 0 : 1);
      },
      ::testing::ExitedWithCode(0), "");
  before ? setenv(variable, before->c_str(), 1) : unsetenv(variable);
  // NOLINTEND(concurrency-mt-unsafe)
}

bool has_sum_kernel() { return device::sum_image() != nullptr; }

const ExtraDriver& extra_driver() {
  static const ExtraDriver extra = [] {
    ExtraDriver table;
#define FARSPAN_CUDA_BIND(name, symbol, parameters)                            \
  table.name = reinterpret_cast<decltype(table.name)>(driver_symbol(#symbol)); \
  if (table.name == nullptr) throw std::runtime_error("the driver lacks " #symbol);
    FARSPAN_CUDA_EXTRA_FUNCTIONS(FARSPAN_CUDA_BIND)
#undef FARSPAN_CUDA_BIND
    return table;
  }();
  return extra;
}

void must(cuda::Result result) { cuda::check(result, "make the test's own CUDA call"); }

void upload(void* destination, ConstBuffer source) {
  const cuda::ContextScope scope(0);
  Shuttle& shuttle = Shuttle::get();
  const std::lock_guard lock(shuttle.mutex);
  for (std::size_t at = 0; at < source.size(); at += Shuttle::kBytes) {
    const std::size_t size = std::min(Shuttle::kBytes, source.size() - at);
    std::memcpy(shuttle.pinned->data(), source.data() + at, size);
    must(cuda::driver().memcpy_to_device_async(cuda::address(destination) + at,
                                               shuttle.pinned->data(), size, shuttle.stream.get()));
    shuttle.stream.synchronize();
  }
}

Bytes download(const void* source, std::size_t size) {
  const cuda::ContextScope scope(0);
  Shuttle& shuttle = Shuttle::get();
  const std::lock_guard lock(shuttle.mutex);
  Bytes bytes(size);
  for (std::size_t at = 0; at < size; at += Shuttle::kBytes) {
    const std::size_t piece = std::min(Shuttle::kBytes, size - at);
    must(cuda::driver().memcpy_to_host_async(shuttle.pinned->data(), cuda::address(source) + at,
                                             piece, shuttle.stream.get()));
    shuttle.stream.synchronize();
    std::memcpy(&bytes[at], shuttle.pinned->data(), piece);
  }
  return bytes;
}

::testing::AssertionResult same_bytes(ConstBuffer actual, ConstBuffer expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.size() == 0 || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return ::testing::AssertionSuccess();
  }
  const auto [got, wanted] =
      std::mismatch(actual.data(), actual.data() + actual.size(), expected.data());
  return ::testing::AssertionFailure()
         << "byte " << got - actual.data() << " of " << actual.size() << " is "
         << std::to_integer<int>(*got) << ", not " << std::to_integer<int>(*wanted);
}

DeviceBytes::DeviceBytes(const Bytes& contents)
    : memory_(device::backend("cuda:0").allocate(contents.size())), size_(contents.size()) {
  upload(data(), contents);
}

void queue_fill(Queue queue, void* destination, unsigned char value, std::size_t size) {
  must(cuda::driver().memset_async(cuda::address(destination), value, size, stream_of(queue)));
}

void queue_copy(Queue queue, void* destination, const void* source, std::size_t size) {
  must(cuda::driver().memcpy_on_device_async(cuda::address(destination), cuda::address(source),
                                             size, stream_of(queue)));
}

void queue_pause(Queue queue, std::chrono::milliseconds length) {
  const auto sleep = [](void* count) {
    std::this_thread::sleep_for(std::chrono::milliseconds(cuda::address(count)));
  };
  must(cuda::driver().launch_host_function(stream_of(queue), sleep, cuda::pointer(length.count())));
}

struct Gate::State {
  std::mutex mutex;
  std::condition_variable changed;
  bool open = false;
  bool gave_way = false;
};

Gate::Gate(Queue queue) {
  // Kept for good: the host function may run after the gate has gone, or never.
  static auto& states = *new std::deque<State>;
  state_ = &states.emplace_back();
  const auto hold = [](void* argument) {
    auto& state = *static_cast<State*>(argument);
    std::unique_lock lock(state.mutex);
    state.gave_way = !state.changed.wait_for(lock, 10s, [&] { return state.open; });
  };
  must(cuda::driver().launch_host_function(stream_of(queue), hold, state_));
}

bool Gate::holds() const {
  const std::lock_guard lock(state_->mutex);
  return !state_->open && !state_->gave_way;
}

void Gate::open() {
  const std::lock_guard lock(state_->mutex);
  EXPECT_TRUE(state_->open || !state_->gave_way) << "something waited for the blocked queue";
  state_->open = true;
  state_->changed.notify_all();
}

}  // namespace farspan::test
