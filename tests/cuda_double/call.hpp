#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

#include "cuda_double/extra_api.hpp"

/// What every entry point of the double shares. One mutex guards all of the double's state.
namespace farspan::cuda_double {

using namespace cuda;

#define CUDA_DOUBLE_EXPORT(name, symbol, parameters) \
  extern "C" __attribute__((visibility("default"))) Result symbol parameters;
FARSPAN_CUDA_FUNCTIONS(CUDA_DOUBLE_EXPORT)
FARSPAN_CUDA_OPTIONAL_FUNCTIONS(CUDA_DOUBLE_EXPORT)
FARSPAN_CUDA_VERSIONED_FUNCTIONS(CUDA_DOUBLE_EXPORT)
FARSPAN_CUDA_EXTRA_FUNCTIONS(CUDA_DOUBLE_EXPORT)
#undef CUDA_DOUBLE_EXPORT

inline constexpr int kMostDevices = 8;
/// Whether the machine has it; see CUDA_DOUBLE_DEVICES.
bool exists(int device);

using Lock = std::unique_lock<std::mutex>;
Lock lock_all();
/// Likewise, for a call to another library, which a broken rule is then blamed on.
Lock lock_for(const char* symbol);
bool is_forked_child();

/// State that lasts beyond the static destructors, as the streams' threads do.
template <class T>
T& global() {
  static auto& state = *new T;
  return state;
}

[[noreturn]] void abort_with(std::string_view message);

/// Aborts unless the rule `holds`.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> text, Args&&... args) {
  if (!holds) abort_with(fmt::format(text, std::forward<Args>(args)...));
}

/// The environment variable as a number.
std::uint64_t setting(const char* variable, std::uint64_t fallback);

enum class Needs { init, context };

/// Checks the rules that hold for every call, and returns the failure that this one is due.
Result admit(const char* symbol, Needs needs, Lock& lock);

/// Opens an entry point. Afterwards `lock` is held.
#define CUDA_DOUBLE_ENTER(needs)                                                        \
  Lock lock = lock_all();                                                               \
  if (const Result due = admit(__func__, Needs::needs, lock); due != Result::success) { \
    return due;                                                                         \
  }

/// The device whose context is current.
int current_device();
/// Aborts unless the context has been retained.
int device_of(Context context);
/// Whether cuCtxEnablePeerAccess has let `device` use the ordinary allocations of `peer`.
bool has_enabled_peer(int device, int peer);
/// Marks this thread as one that runs callbacks and kernels for `device`, and may not call CUDA.
void become_device_thread(int device);
CaptureMode capture_mode();

/// Whether the device's context has a sticky error.
bool is_broken(int device);
/// Breaks the context if the copy that is about to run is the one to fault.
void count_copy(int device);

}  // namespace farspan::cuda_double
