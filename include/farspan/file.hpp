#pragma once

#include <cstdint>
#include <string>

#include "farspan/buffer.hpp"
#include "farspan/device.hpp"
#include "farspan/units.hpp"

namespace farspan {

struct LoadOptions {
  /// Where the buffer is.
  Device device{};
  /// The load starts after the work that is in this CUDA stream at the call.
  Queue queue = nullptr;
  /// Whether to use GPUDirect Storage: "auto", "on" (or else the load fails) or "off".
  std::string cufile = "auto";
  /// Checked between reads, which cannot be interrupted. By default only the wait for `queue` has a
  /// limit, the setting `queue-timeout`.
  Deadline deadline{};
};

struct LoadResult {
  /// "cufile": from storage to the GPU, past host memory. "staging": through pinned host memory.
  /// "read": to the host.
  std::string method{};
  /// Why it is that method.
  std::string reason{};
};

/// Fills `destination` with the bytes of a regular file from `offset` on, and waits. Work that is
/// launched afterwards sees them, in any stream. It needs no pool. Thread-safe.
///
/// Throws not_found if there is no such file, out_of_range if it ends too early, and unsupported if
/// `cufile` is "on" and there is no direct path. After a failure the buffer's contents are unknown,
/// and nothing touches it any more.
FARSPAN_API LoadResult load_file(const std::string& path, std::uint64_t offset, Buffer destination,
                                 const LoadOptions& options = {});

}  // namespace farspan
