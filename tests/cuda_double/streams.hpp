#pragma once

#include <functional>
#include <vector>

#include "cuda_double/call.hpp"

/// Queued work. Every function needs the lock.
namespace farspan::cuda_double {

/// Addresses on the host or on a device.
struct Span {
  Address start = 0;
  std::size_t size = 0;
};

inline bool meet(Span one, Span other) {
  return one.start < other.start + other.size && other.start < one.start + one.size;
}

struct Work {
  enum class Kind { marker, copy, kernel, callback };

  Kind kind = Kind::marker;
  /// Runs without the lock.
  std::function<void()> body{};
  /// What must stay allocated or pinned until it has run.
  std::vector<Span> uses{};
};

/// Queues `work` in a stream of the current context. It runs later, on that stream's thread.
void submit(Stream handle, Work work);

/// Aborts if unfinished work uses any of `span`.
void require_unused(Span span);
/// For calls in which the real driver may wait for the whole device: aborts if there is work
/// to wait for.
void require_idle(int device);
/// For calls that the real driver refuses while any thread captures a graph in global mode.
void require_no_capture();

/// Lets streams see that their copies are no longer held.
void wake_streams();
/// Waits for the copies and kernels that have already started.
void await_running_work(int device, Lock& lock);
/// Waits until all of the device's streams are empty.
void drain(int device, Lock& lock);

}  // namespace farspan::cuda_double
