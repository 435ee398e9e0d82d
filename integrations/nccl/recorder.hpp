#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/fork.hpp"
#include "call_file.hpp"
#include "support.hpp"

namespace farspan::nccl {

/// NCCL's name for an event, which it hands back when that stops, and as the parent of others.
using Handle = void*;

/// Turns the events of one rank of one communicator into records. They come from the program's
/// threads, CUDA's and NCCL's proxy. Nothing is recorded after a failure or `close`, or in a forked
/// child. It is never destroyed, since a proxy that is shared outlives the communicator.
class Recorder {
 public:
  Recorder(unsigned interface, Logger logger)
      : interface_(interface), log_("farspan profiler", logger) {}

  /// Makes the file, the first time. `ranks` is 0 if unknown. Returns whether it records.
  bool open(std::uint64_t id, const char* name, int rank, int ranks) noexcept;
  void close() noexcept;

  /// The program calls a collective, or a send or receive. From interface 5.
  Handle call_collective(advice::CallRecord call) noexcept;
  Handle call_peer(advice::CallFunction function, bool is_captured) noexcept;
  /// NCCL hands either to the GPU, or a graph replays it.
  Handle launch(advice::CallRecord call, Handle parent) noexcept;
  /// The kernel starts on one channel.
  Handle start_kernel(Handle launch) noexcept;
  /// Takes any handle.
  static void stop(Handle handle) noexcept;
  /// For an event that is not recorded, but without which NCCL would hold back others.
  static Handle placeholder() noexcept;

 private:
  struct Kernel {
    Recorder* recorder;
    std::uint64_t serial;
  };

  template <class Body>
  Handle record(Body body) noexcept;
  Handle append_collective(advice::CallRecord call);

  const unsigned interface_;
  const Log log_;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  const Birthplace birthplace_;

  std::mutex mutex_;  // For all below.
  bool was_opened_ = false;
  bool sees_calls_ = false;
  std::optional<CallFile> file_;
  /// How many receives and sends there have been, by peer.
  std::unordered_map<std::uint32_t, std::array<std::uint64_t, 2>> messages_;
  std::deque<Kernel> kernels_;
  std::vector<Kernel*> idle_kernels_;
};

}  // namespace farspan::nccl
