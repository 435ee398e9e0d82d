#pragma once

#include <string>
#include <string_view>

#include "device/cuda_api.hpp"

/// The one wrapper around libcuda.so.1, which is loaded on first use. Thread-safe.
///
///     const cuda::ContextScope scope(0);
///     const cuda::OwnedStream stream(0);
///     cuda::check(cuda::driver().memset_async(address, 0, size, stream.get()), "clear the sums");
namespace farspan::cuda {

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_CUDA_MEMBER(name, symbol, parameters) Result(*name) parameters = nullptr;
  FARSPAN_CUDA_FUNCTIONS(FARSPAN_CUDA_MEMBER)
  FARSPAN_CUDA_OPTIONAL_FUNCTIONS(FARSPAN_CUDA_MEMBER)   // Null if the driver lacks them.
  FARSPAN_CUDA_VERSIONED_FUNCTIONS(FARSPAN_CUDA_MEMBER)  // Likewise.
#undef FARSPAN_CUDA_MEMBER
};

/// The initialised driver. Throws ErrorCode::device, with the cause, if there is no driver, only
/// the toolkit's stub, or no device, or if this is a forked child of a process that used CUDA.
const Driver& driver();

/// "<the driver's text> (<its name>)".
std::string describe(Result result);

/// Unless `result` is success, throws "cannot <action>: <the driver's text> (<its name>)", as
/// no_space if the device's memory ran out and otherwise as ErrorCode::device.
void check(Result result, std::string_view action);

/// At least 1; throws like `driver`.
int device_count();
/// Such as "NVIDIA H100 80GB HBM3".
std::string device_name(int ordinal);
int device_attribute(int ordinal, DeviceAttribute attribute);
/// 0 if the driver is too old to know the attribute.
int optional_attribute(int ordinal, DeviceAttribute attribute);
/// As in the machine graph, where CUDA's numbers mean nothing: "0000:3b:00.0".
std::string device_bus_id(int ordinal);

/// Makes a device's primary context, the one that the CUDA runtime uses, current on this thread
/// until the scope ends. The context is retained for the rest of the process. Calls within the
/// scope do not disturb a graph that another thread is capturing.
class ContextScope {
 public:
  explicit ContextScope(int ordinal);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& driver_;
  CaptureMode other_mode_ = CaptureMode::relaxed;
};

/// For destructors: runs `body(driver())` in a ContextScope, unless the driver can no longer be
/// used, as in a forked child or while the process exits.
template <class Body>
void clean_up(int ordinal, Body body) noexcept {
  try {
    const ContextScope scope(ordinal);
    body(driver());
  } catch (...) {  // The resource has gone with the driver.
  }
}

enum class Priority { normal, highest };

/// Owns a stream that does not wait for the default stream. Destroying it waits for its work.
class OwnedStream {
 public:
  explicit OwnedStream(int ordinal, Priority priority = Priority::normal);
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream();

  [[nodiscard]] Stream get() const { return stream_; }
  /// Waits for its work, and throws the driver's error if that failed.
  void synchronize() const;

 private:
  int ordinal_;
  Stream stream_ = nullptr;
};

}  // namespace farspan::cuda
