// cuFile. As the real one is shipped, it allows its compatibility mode, in which a read succeeds
// where there is no direct path. It heeds CUFILE_ALLOW_COMPAT_MODE and CUFILE_FORCE_COMPAT_MODE.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "cuda_double/managed.hpp"
#include "cuda_double/platform.hpp"
#include "device/cufile_api.hpp"

namespace farspan::cuda_double {

using namespace cufile;

#define CUFILE_DOUBLE_EXPORT(name, symbol, result, parameters) \
  extern "C" __attribute__((visibility("default"))) result symbol parameters;
FARSPAN_CUFILE_FUNCTIONS(CUFILE_DOUBLE_EXPORT)
FARSPAN_CUFILE_OPTIONAL_FUNCTIONS(CUFILE_DOUBLE_EXPORT)
#undef CUFILE_DOUBLE_EXPORT

namespace {

/// Reads may be short.
constexpr std::size_t kMostRead = std::size_t{5} << 20U;

bool is_true(const char* variable, bool fallback) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::string_view(text) == "true" : fallback;
}

struct State {
  std::map<Switch, bool> switches{
      {Switch::allow_compat_mode, is_true("CUFILE_ALLOW_COMPAT_MODE", true)},
      {Switch::force_compat_mode, is_true("CUFILE_FORCE_COMPAT_MODE", false)}};
  bool has_nvidia_fs = setting("CUDA_DOUBLE_NVIDIA_FS", 1) != 0;
  bool is_open = false;
  std::uintptr_t next_handle = 0x1000;
  std::map<Handle, int> files;
};

State& state() { return global<State>(); }

bool may_fall_back() {
  return state().switches.at(Switch::allow_compat_mode) ||
         state().switches.at(Switch::force_compat_mode);
}

bool has_direct_path() {
  return state().has_nvidia_fs && platform().has_direct_storage &&
         !state().switches.at(Switch::force_compat_mode);
}

/// False if Control::fail_call has picked this call.
bool admit_when_open(const char* symbol, Lock& lock) {
  const Result due = admit(symbol, Needs::context, lock);
  require(state().is_open, "cuFileDriverOpen has not succeeded");
  return due == Result::success;
}

int descriptor_of(Handle handle) {
  const auto found = state().files.find(handle);
  require(found != state().files.end(), "the file has been deregistered, or never was registered");
  require(fcntl(found->second, F_GETFL) >= 0, "the file was closed before it was deregistered");
  return found->second;
}

}  // namespace

Status cuFileSetParameterBool(Switch which, bool value) {
  const Lock lock = lock_for(__func__);
  if (state().is_open) return {Code::driver_already_open};
  state().switches.at(which) = value;
  return {};
}

Status cuFileGetParameterBool(Switch which, bool* value) {
  const Lock lock = lock_for(__func__);
  *value = state().switches.at(which);
  return {};
}

Status cuFileDriverOpen() {
  const Lock lock = lock_for(__func__);
  if (!state().has_nvidia_fs && !may_fall_back()) return {Code::driver_not_initialized};
  state().is_open = true;
  return {};
}

Status cuFileDriverGetProperties(Properties* properties) {
  Lock lock = lock_all();
  if (!admit_when_open(__func__, lock)) return {Code::internal_error};
  properties->major_version = state().has_nvidia_fs ? 2 : 0;
  properties->control_flags =
      state().switches.at(Switch::allow_compat_mode) ? 1U << kAllowCompatModeBit : 0;
  return {};
}

Status cuFileHandleRegister(Handle* handle, Description* description) {
  Lock lock = lock_all();
  if (!admit_when_open(__func__, lock)) return {Code::internal_error};
  const int flags = fcntl(description->fd, F_GETFL);
  if (description->type != kHandleTypeFd || flags < 0) return {Code::invalid_value};
  if ((flags & O_DIRECT) == 0 || (flags & O_NONBLOCK) != 0) return {Code::invalid_open_flag};
  if (!has_direct_path() && !may_fall_back()) return {Code::io_not_supported};
  *handle = reinterpret_cast<Handle>(state().next_handle++);
  state().files[*handle] = description->fd;
  return {};
}

void cuFileHandleDeregister(Handle handle) {
  const Lock lock = lock_for(__func__);
  descriptor_of(handle);
  state().files.erase(handle);
  platform().events.emplace_back("deregister file");
}

ssize_t cuFileRead(Handle handle, void* base, std::size_t size, off_t in_file, off_t in_buffer) {
  const auto failure = [](Code code) {
    errno = static_cast<int>(code);
    return -1;
  };
  Lock lock = lock_all();
  if (!admit_when_open(__func__, lock)) return failure(Code::internal_error);
  const int registered = descriptor_of(handle);
  if (size == 0 || in_file < 0 || in_buffer < 0) return failure(Code::invalid_value);
  const Span span{address(base) + in_buffer, size};
  std::byte* bytes = backing(span);
  require_unused(span);  // The read is in no stream.
  const bool is_direct = has_direct_path() && !is_managed(span.start);
  if (!is_direct && !may_fall_back()) return failure(Code::memory_type_invalid);
  platform().events.emplace_back(is_direct ? "direct read" : "compatible read");
  lock.unlock();

  // Without O_DIRECT, since cuFile takes ranges that are not aligned.
  const int file = open(fmt::format("/proc/self/fd/{}", registered).c_str(), O_RDONLY | O_CLOEXEC);
  const ssize_t got = pread(file, bytes, std::min(size, kMostRead), in_file);
  close(file);
  return got;
}

}  // namespace farspan::cuda_double
