#pragma once

#include <atomic>

#include "device/backend.hpp"

namespace farspan::device {

/// What lets a NIC reach the memory of one device; see Backend for the contracts. Thread-safe.
class CudaExposer {
 public:
  explicit CudaExposer(int ordinal) : ordinal_(ordinal) {}

  [[nodiscard]] Exposure expose(Buffer buffer);
  void flush_remote_writes() const;

 private:
  int ordinal_;
  std::atomic<bool> flushes_{false};  // Set by `expose`, before which no NIC writes.
};

}  // namespace farspan::device
