// Initialisation, devices, contexts, errors, and the failures that tests inject.

#include "cuda_double/call.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "cuda_double/control.hpp"
#include "cuda_double/managed.hpp"
#include "cuda_double/memory.hpp"
#include "cuda_double/platform.hpp"
#include "cuda_double/rdma.hpp"
#include "cuda_double/streams.hpp"

namespace farspan::cuda_double {
namespace {

struct Symbol {
  std::uint64_t calls = 0;
  std::uint64_t failing_call = 0;
  Result failure = Result::success;
};

struct DeviceState {
  bool retained = false;
  std::bitset<kMostDevices> enabled_peers;
  bool broken = false;
};

struct State {
  std::mutex mutex;
  bool initialised = false;
  std::array<DeviceState, kMostDevices> devices;
  std::map<std::string, Symbol, std::less<>> symbols;
  int copies_before_fault = -1;
};

/// No destructor, so that it still works while the thread or the process ends.
struct ThreadState {
  const char* symbol = "cuInit";
  std::array<int, 32> contexts{};
  std::size_t depth = 0;
  bool on_device = false;
  CaptureMode capture_mode = CaptureMode::global;
};

thread_local ThreadState thread;
std::atomic<bool> forked{false};

State& state() { return global<State>(); }

int device_count() {
  static const std::uint64_t count = setting("CUDA_DOUBLE_DEVICES", 2);
  require(count >= 1 && count <= kMostDevices, "CUDA_DOUBLE_DEVICES must be 1 to {}", kMostDevices);
  return static_cast<int>(count);
}

Context context_of(int device) { return reinterpret_cast<Context>(&state().devices.at(device)); }

struct ErrorText {
  Result result;
  const char* name;
  const char* text;
};

constexpr std::array<ErrorText, 14> kErrors{{
    {Result::success, "CUDA_SUCCESS", "no error"},
    {Result::invalid_value, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Result::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Result::not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {Result::stub_library, "CUDA_ERROR_STUB_LIBRARY", "CUDA driver is a stub library"},
    {Result::no_device, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {Result::invalid_device, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {Result::invalid_handle, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {Result::not_found, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {Result::not_ready, "CUDA_ERROR_NOT_READY", "device not ready"},
    {Result::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS",
     "an illegal memory access was encountered"},
    {Result::not_supported, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {Result::no_binary_for_gpu, "CUDA_ERROR_NO_BINARY_FOR_GPU",
     "no kernel image is available for execution on the device"},
    {Result::stream_capture_implicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
     "the legacy stream would depend on a capturing stream"},
}};

Result describe(Result result, const char* ErrorText::*field, const char** text) {
  *text = nullptr;
  for (const auto& error : kErrors) {
    if (error.result == result) *text = error.*field;
  }
  return *text != nullptr ? Result::success : Result::invalid_value;
}

class Controller final : public Control {
 public:
  void fail_call(const char* symbol, int spare, Result result) override {
    const Lock lock = lock_all();
    Symbol& entry = state().symbols[symbol];
    entry.failing_call = entry.calls + spare + 1;
    entry.failure = result;
  }
  void fault_copy(int spare) override {
    const Lock lock = lock_all();
    state().copies_before_fault = spare;
  }
  void break_context(int ordinal) override {
    const Lock lock = lock_all();
    state().devices.at(ordinal).broken = true;
  }
  void set_attribute(int ordinal, DeviceAttribute attribute, int value) override {
    const Lock lock = lock_all();
    platform().attributes[{ordinal, attribute}] = value;
  }
  void set_peer_access(int one, int other, bool possible) override {
    const Lock lock = lock_all();
    platform().peer_access[std::minmax(one, other)] = possible;
  }
  void set_peermem(bool loaded) override {
    const Lock lock = lock_all();
    platform().peermem = loaded;
  }
  void set_nic_dma_buf(bool works) override {
    const Lock lock = lock_all();
    platform().nic_takes_dma_buf = works;
  }
  void set_bar1_bytes(std::uint64_t bytes) override {
    const Lock lock = lock_all();
    platform().bar1_bytes = bytes;
  }
  void corrupt_sum(int spare) override {
    const Lock lock = lock_all();
    platform().sums_before_corruption = spare;
  }
  void allow_free_while_registered(bool allowed) override {
    const Lock lock = lock_all();
    platform().frees_registered = allowed;
  }
  void reuse_addresses(bool reused) override {
    const Lock lock = lock_all();
    platform().reuses_addresses = reused;
  }
  void hold_copies(bool held) override {
    const Lock lock = lock_all();
    platform().holds_copies = held;
    wake_streams();
  }
  void set_direct_storage(bool direct) override {
    const Lock lock = lock_all();
    platform().has_direct_storage = direct;
  }
  void repair() override {
    Lock lock = lock_all();
    platform() = {};
    wake_streams();
    state().copies_before_fault = -1;
    for (auto& [name, symbol] : state().symbols) symbol.failing_call = 0;
    for (int device = 0; exists(device); ++device) {
      if (is_broken(device)) drain(device, lock);
      state().devices.at(device).broken = false;
    }
  }
  std::uint64_t calls(const char* symbol) override {
    const Lock lock = lock_all();
    return state().symbols[symbol].calls;
  }
  std::uint64_t pinned_bytes() override {
    const Lock lock = lock_all();
    return total_pinned();
  }
  std::uint64_t reserved_bytes() override {
    const Lock lock = lock_all();
    return total_reserved();
  }
  std::uint64_t registered_bytes() override {
    const Lock lock = lock_all();
    return total_registered();
  }
  std::uint64_t bytes_to_device() override {
    const Lock lock = lock_all();
    return platform().bytes_to_device;
  }
  std::uint64_t bytes_to_host() override {
    const Lock lock = lock_all();
    return platform().bytes_to_host;
  }
  bool is_resident(const void* start, int ordinal) override {
    const Lock lock = lock_all();
    return has_managed_copy(address(start), ordinal);
  }
  std::uint64_t managed_faults() override {
    const Lock lock = lock_all();
    return platform().managed_faults;
  }
  std::uint64_t most_managed_bytes() override {
    const Lock lock = lock_all();
    return platform().most_managed_bytes;
  }
  std::vector<std::string> events() override {
    const Lock lock = lock_all();
    return platform().events;
  }
};

}  // namespace

bool exists(int device) { return device >= 0 && device < device_count(); }

Lock lock_all() {
  if (forked) abort_with("CUDA was called in a forked child");
  return Lock(state().mutex);
}

Lock lock_for(const char* symbol) {
  thread.symbol = symbol;
  return lock_all();
}

bool is_forked_child() { return forked; }

void abort_with(std::string_view message) {
  fmt::print(stderr, "CUDA double: {}: {}\n", thread.symbol, message);
  std::abort();
}

std::uint64_t setting(const char* variable, std::uint64_t fallback) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text, &end, 10);
  require(end != text && *end == '\0', "{} must be a number", variable);
  return value;
}

Result admit(const char* symbol, Needs needs, Lock& lock) {
  thread.symbol = symbol;
  require(!thread.on_device, "CUDA was called from a host callback or a kernel");
  require(state().initialised, "cuInit has not succeeded");
  require(needs != Needs::context || thread.depth != 0, "no context is current");
  Symbol& entry = state().symbols[symbol];
  if (++entry.calls == entry.failing_call) return entry.failure;
  if (needs == Needs::context && is_broken(current_device())) {
    await_running_work(current_device(), lock);
    return Result::illegal_address;
  }
  return Result::success;
}

int current_device() { return thread.contexts.at(thread.depth - 1); }

int device_of(Context context) {
  for (int device = 0; exists(device); ++device) {
    if (context == context_of(device) && state().devices.at(device).retained) return device;
  }
  abort_with("that is not a retained context");
}

bool has_enabled_peer(int device, int peer) {
  return state().devices.at(device).enabled_peers.test(peer);
}

void become_device_thread(int device) {
  thread = {.symbol = "queued work", .contexts = {device}, .depth = 1, .on_device = true};
}

CaptureMode capture_mode() { return thread.capture_mode; }

bool is_broken(int device) { return state().devices.at(device).broken; }

void count_copy(int device) {
  int& left = state().copies_before_fault;
  if (left >= 0 && left-- == 0) state().devices.at(device).broken = true;
}

extern "C" __attribute__((visibility("default"))) Control* cuda_double_control() {
  return &global<Controller>();
}

Result cuInit(unsigned flags) {
  if (forked) return Result::not_initialized;
  if (flags != 0) return Result::invalid_value;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  if (visible != nullptr && *visible == '\0') return Result::no_device;
  const auto result = static_cast<Result>(setting("CUDA_DOUBLE_INIT_RESULT", 0));
  const Lock lock = lock_all();
  if (result == Result::success && !std::exchange(state().initialised, true)) {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
  }
  return result;
}

Result cuGetErrorName(Result result, const char** name) {
  return describe(result, &ErrorText::name, name);
}

Result cuGetErrorString(Result result, const char** text) {
  return describe(result, &ErrorText::text, text);
}

Result cuDeviceGetCount(int* count) {
  CUDA_DOUBLE_ENTER(init)
  *count = device_count();
  return Result::success;
}

Result cuDeviceGet(int* device, int ordinal) {
  CUDA_DOUBLE_ENTER(init)
  *device = ordinal;
  return exists(ordinal) ? Result::success : Result::invalid_device;
}

Result cuDeviceGetName(char* name, int length, int device) {
  CUDA_DOUBLE_ENTER(init)
  if (!exists(device)) return Result::invalid_device;
  *fmt::format_to_n(name, length - 1, "CUDA test double {}", device).out = '\0';
  return Result::success;
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
  CUDA_DOUBLE_ENTER(init)
  if (!exists(device)) return Result::invalid_device;
  const int known = attribute_of(device, attribute);
  if (known < 0) return Result::invalid_value;
  *value = known;
  return Result::success;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  CUDA_DOUBLE_ENTER(init)
  if (!exists(device)) return Result::invalid_device;
  state().devices.at(device).retained = true;
  *context = context_of(device);
  return Result::success;
}

Result cuCtxPushCurrent_v2(Context context) {
  CUDA_DOUBLE_ENTER(init)
  require(thread.depth < thread.contexts.size(), "contexts are pushed but never popped");
  const int device = device_of(context);
  thread.contexts.at(thread.depth++) = device;
  return Result::success;
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  CUDA_DOUBLE_ENTER(init)
  if (!exists(device) || !exists(peer)) return Result::invalid_device;
  *can = can_access_peer(device, peer) ? 1 : 0;
  return Result::success;
}

Result cuCtxEnablePeerAccess(Context peer, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  if (flags != 0 || device_of(peer) == current_device()) return Result::invalid_value;
  if (!can_access_peer(current_device(), device_of(peer))) return Result::invalid_device;
  if (has_enabled_peer(current_device(), device_of(peer))) {
    return Result::peer_access_already_enabled;
  }
  state().devices.at(current_device()).enabled_peers.set(device_of(peer));
  return Result::success;
}

Result cuCtxPopCurrent_v2(Context* context) {
  CUDA_DOUBLE_ENTER(init)
  require(thread.depth != 0, "no context is current");
  if (context != nullptr) *context = context_of(current_device());
  --thread.depth;
  return Result::success;
}

Result cuCtxGetCurrent(Context* context) {
  CUDA_DOUBLE_ENTER(init)
  *context = thread.depth == 0 ? nullptr : context_of(current_device());
  return Result::success;
}

Result cuCtxSynchronize() {
  CUDA_DOUBLE_ENTER(context)
  abort_with("device-wide synchronisation");
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  CUDA_DOUBLE_ENTER(init)
  std::swap(*mode, thread.capture_mode);
  return Result::success;
}

}  // namespace farspan::cuda_double
