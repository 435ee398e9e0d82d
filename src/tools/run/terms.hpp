#pragma once

// What `farspan run` and the libraries in its program agree on. It needs no C++ runtime.

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace farspan::run {

inline constexpr const char* kShimFile = "libfarspan-run.so";
inline constexpr const char* kHeapFile = "libfarspan-heap.so";

/// Variables. The first two are in bytes.
inline constexpr const char* kBudgetVariable = "FARSPAN_RUN_BUDGET";
inline constexpr const char* kThresholdVariable = "FARSPAN_RUN_THRESHOLD";
inline constexpr const char* kRedundancyVariable = "FARSPAN_RUN_REDUNDANCY";
inline constexpr const char* kLabelVariable = "FARSPAN_RUN_LABEL";
/// These are set or not.
inline constexpr const char* kIgnoreDomainsVariable = "FARSPAN_RUN_IGNORE_DOMAINS";
inline constexpr const char* kNoPrefetchVariable = "FARSPAN_RUN_NO_PREFETCH";
/// "ID:PATH" of the Tally.
inline constexpr const char* kTallyVariable = "FARSPAN_RUN_TALLY";

/// Shared memory, which all processes of one run add to.
struct Tally {
  /// The path is below /proc, so it may be another process's by the time that it is opened.
  std::uint64_t id = 0;
  std::atomic<std::uint64_t> processes{0};
  std::atomic<std::uint64_t> allocations{0};
  std::atomic<std::uint64_t> faults{0};
  std::atomic<std::uint64_t> bytes_read{0};
  std::atomic<std::uint64_t> bytes_written{0};
  /// The most that one process has had allocated at once.
  std::atomic<std::uint64_t> peak_bytes{0};
};

/// A process's far heap, as the shim calls it. All of it is thread-safe, and none of it throws.
struct HeapCalls {
  std::byte* begin;
  std::size_t size;
  /// Zeros, or null.
  void* (*allocate)(std::size_t size, std::size_t alignment);
  /// The rest end the process if `data` is no allocation.
  void (*free)(void* data);
  std::size_t (*size_of)(void* data);
  bool (*resize_in_place)(void* data, std::size_t size);
  /// Whole pages.
  void (*discard)(void* data, std::size_t size);
  void (*report)();
};

/// `variables` are NAME=VALUE, up to a null. Returns false, after a message, if it cannot.
using StartHeap = bool (*)(const char* const* variables, HeapCalls* calls);
inline constexpr const char* kStartHeapSymbol = "farspan_start_heap";

/// Only there does O_DIRECT mean that a device reaches the program's memory.
inline bool is_on_disk(int fd) {
  struct stat facts {};
  return fstat(fd, &facts) == 0 && (S_ISREG(facts.st_mode) || S_ISBLK(facts.st_mode));
}

}  // namespace farspan::run
