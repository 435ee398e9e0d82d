#include "device/cuda_driver.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <vector>

#include "base/fail.hpp"

namespace farspan::cuda {
namespace {

constexpr std::string_view kForkAdvice =
    "a forked child cannot use CUDA once its parent has; fork earlier, or start a new program";

std::atomic<bool> inherited{false};

std::string describe(const Driver& cuda, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuda.get_error_name(result, &name) != Result::success ||
      cuda.get_error_string(result, &text) != Result::success) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

template <class Pointer>
void bind(Pointer& function, void* library, const char* symbol) {
  function = reinterpret_cast<Pointer>(dlsym(library, symbol));
  if (function == nullptr) {
    fail(ErrorCode::device, "the CUDA driver is too old: it lacks {}", symbol);
  }
}

[[noreturn]] void fail_to_start(const Driver& cuda, Result result) {
  switch (result) {
    case Result::stub_library:
      fail(ErrorCode::device,
           "no CUDA driver: libcuda.so.1 is the toolkit's stub, which is only for linking; take "
           "its folder out of LD_LIBRARY_PATH");
    case Result::no_device:
      fail(ErrorCode::device,
           "the CUDA driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    case Result::not_initialized:
      fail(ErrorCode::device, "cannot start the CUDA driver: {}; note that {}",
           describe(cuda, result), kForkAdvice);
    default: fail(ErrorCode::device, "cannot start the CUDA driver: {}", describe(cuda, result));
  }
}

Driver load() {
  // Never closed: the driver has threads of its own.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::device, "no CUDA driver: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  Driver cuda;
#define FARSPAN_CUDA_BIND(name, symbol, parameters) bind(cuda.name, library, #symbol);
  FARSPAN_CUDA_FUNCTIONS(FARSPAN_CUDA_BIND)
#undef FARSPAN_CUDA_BIND
#define FARSPAN_CUDA_BIND(name, symbol, parameters) \
  cuda.name = reinterpret_cast<decltype(cuda.name)>(dlsym(library, #symbol));
  FARSPAN_CUDA_OPTIONAL_FUNCTIONS(FARSPAN_CUDA_BIND)
  FARSPAN_CUDA_VERSIONED_FUNCTIONS(FARSPAN_CUDA_BIND)
#undef FARSPAN_CUDA_BIND
  const Result result = cuda.init(0);
  if (result != Result::success) fail_to_start(cuda, result);
  pthread_atfork(nullptr, nullptr, [] { inherited = true; });
  return cuda;
}

void check_ordinal(int ordinal, int count) {
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::device, "there is no device cuda:{}: this process sees {}", ordinal,
         count == 1 ? "only cuda:0" : fmt::format("cuda:0 to cuda:{}", count - 1));
  }
}

int device_handle(int ordinal) {
  check_ordinal(ordinal, device_count());
  int device = 0;
  check(driver().device_get(&device, ordinal), "find the CUDA device");
  return device;
}

Context primary_context(int ordinal) {
  // Never destroyed, since transfer threads may outlive the static destructors.
  static auto& contexts = *new std::vector<std::atomic<Context>>(device_count());
  check_ordinal(ordinal, static_cast<int>(contexts.size()));
  Context context = contexts[ordinal];
  if (context == nullptr) {
    // Threads that race here get the same context, and nobody counts the references.
    check(driver().primary_context_retain(&context, device_handle(ordinal)),
          fmt::format("open cuda:{}", ordinal));
    contexts[ordinal] = context;
  }
  return context;
}

}  // namespace

const Driver& driver() {
  if (inherited.load(std::memory_order_relaxed)) fail(ErrorCode::device, "{}", kForkAdvice);
  static const Driver cuda = load();
  return cuda;
}

std::string describe(Result result) { return describe(driver(), result); }

void check(Result result, std::string_view action) {
  if (result == Result::success) return;
  fail(result == Result::out_of_memory ? ErrorCode::no_space : ErrorCode::device, "cannot {}: {}",
       action, describe(result));
}

int device_count() {
  int count = 0;
  check(driver().device_get_count(&count), "count the CUDA devices");
  return count;
}

std::string device_name(int ordinal) {
  std::array<char, 256> name{};
  check(driver().device_get_name(name.data(), name.size() - 1, device_handle(ordinal)),
        "read the CUDA device's name");
  return name.data();
}

int device_attribute(int ordinal, DeviceAttribute attribute) {
  int value = 0;
  check(driver().device_get_attribute(&value, attribute, device_handle(ordinal)),
        "read an attribute of the CUDA device");
  return value;
}

int optional_attribute(int ordinal, DeviceAttribute attribute) {
  int value = 0;
  const Result result = driver().device_get_attribute(&value, attribute, device_handle(ordinal));
  if (result == Result::invalid_value) return 0;
  check(result, "read an attribute of the CUDA device");
  return value;
}

std::string device_bus_id(int ordinal) {
  return fmt::format("{:04x}:{:02x}:{:02x}.0",
                     device_attribute(ordinal, DeviceAttribute::pci_domain),
                     device_attribute(ordinal, DeviceAttribute::pci_bus),
                     device_attribute(ordinal, DeviceAttribute::pci_device));
}

ContextScope::ContextScope(int ordinal) : driver_(driver()) {
  check(driver_.context_push(primary_context(ordinal)), "make the CUDA context current");
  driver_.exchange_capture_mode(&other_mode_);
}

ContextScope::~ContextScope() {
  driver_.exchange_capture_mode(&other_mode_);
  Context ours = nullptr;
  driver_.context_pop(&ours);
}

OwnedStream::OwnedStream(int ordinal, Priority priority) : ordinal_(ordinal) {
  const ContextScope scope(ordinal);
  if (priority == Priority::normal) {
    check(driver().stream_create(&stream_, kStreamNonBlocking), "create a CUDA stream");
    return;
  }
  int greatest = 0;
  check(driver().stream_priority_range(nullptr, &greatest), "read the streams' priorities");
  check(driver().stream_create_with_priority(&stream_, kStreamNonBlocking, greatest),
        "create a CUDA stream");
}

OwnedStream::~OwnedStream() {
  clean_up(ordinal_, [&](const Driver& cuda) {
    cuda.stream_synchronize(stream_);
    cuda.stream_destroy(stream_);
  });
}

void OwnedStream::synchronize() const {
  const ContextScope scope(ordinal_);
  check(driver().stream_synchronize(stream_), "finish the work in a CUDA stream");
}

}  // namespace farspan::cuda
