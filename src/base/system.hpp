#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

namespace farspan {

/// The CPUs that the calling thread may run on.
unsigned usable_cpus();

/// How many descriptors this process may have open.
std::size_t descriptor_limit();

/// 64 bits from the kernel, never 0.
std::uint64_t random_id();

/// Starts a named thread that leaves the process's signals to the application's threads.
std::thread start_thread(const char* name, std::function<void()> body);

/// Swallows the SIGPIPE that this thread raises while it exists.
class PipeGuard {
 public:
  PipeGuard();
  PipeGuard(const PipeGuard&) = delete;
  PipeGuard& operator=(const PipeGuard&) = delete;
  ~PipeGuard();

 private:
  sigset_t pipe_{};
  sigset_t before_{};
};

/// What this process can have before the kernel kills something.
struct MemoryLimits {
  std::uint64_t machine_bytes = 0;
  /// The lowest limit of its cgroup (v1 or v2) and that group's ancestors.
  std::optional<std::uint64_t> cgroup_bytes;
  /// What is left right now under the tightest of these, counting file cache as free.
  std::uint64_t available_bytes = 0;
};

/// Reads /proc and the cgroup files below `root`.
MemoryLimits memory_limits(const std::string& root = "");

}  // namespace farspan
