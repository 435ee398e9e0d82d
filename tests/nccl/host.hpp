#pragma once

// Stands in for NCCL: loads the plug-ins, and calls them as each version of the interface does.
// It shares no declaration with them, and lays out events by offset.

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace farspan::test {

/// What plug-ins have given to NCCL's logger since the last call, as "WARN ..." or "INFO ..."
/// lines. Only what NCCL_DEBUG=INFO shows by default.
std::string take_nccl_log();

/// NCCL's numbers.
enum NcclFunction { broadcast, reduce, all_gather, reduce_scatter, all_reduce, send = 6, recv };

class TunerHost {
 public:
  TunerHost(int version, std::size_t ranks, std::size_t nodes);
  TunerHost(const TunerHost&) = delete;
  TunerHost& operator=(const TunerHost&) = delete;
  ~TunerHost();

  /// What NCCL would run, as "Ring/LL". The tuner must change no cost but that one.
  std::string pick(int function, std::size_t bytes, int pipelined = 1);

  /// What `init` returned.
  int status = -1;
  /// Entries that are not here are unavailable. Version 2 does not show them to the tuner.
  std::map<std::string, float> costs{{"Tree/LL", 40}, {"Tree/LL128", 30}, {"Tree/Simple", 50},
                                     {"Ring/LL", 20}, {"Ring/LL128", 25}, {"Ring/Simple", 10}};

 private:
  const int version_;
  void* const* table_;
  void* context_ = nullptr;
};

struct NcclCall {
  NcclFunction function = all_reduce;
  std::size_t count = 1024;
  /// NCCL's number: 7 is ncclFloat32.
  int type = 7;
  /// The root or the peer.
  int other = 0;
};

/// How far a call gets.
enum class Reach {
  /// NCCL waits to connect.
  called,
  /// The kernel waits in its stream.
  launched,
  /// One of its two channels goes on for ever.
  running,
  finished
};

/// One rank of one communicator. It is finalized only by `finalize`.
class ProfilerHost {
 public:
  ProfilerHost(int version, std::uint64_t id, int rank, int ranks);

  void call(const NcclCall& call, Reach reach = Reach::finished);
  /// Returns what `replay` takes.
  void* capture(const NcclCall& call);
  /// The launch comes from one thread of its own, and the kernel's events from another.
  void replay(const NcclCall& call, void* captured, Reach reach = Reach::finished);
  /// Lets the running kernels end.
  void finish_kernels();
  void finalize();

  int mask = 0;

 private:
  class Event;

  void* start(const Event& event);
  void stop(void* handle);
  void* announce(const NcclCall& call, bool is_captured);
  void* launch(NcclCall call, void* parent);
  void run_kernel(void* launch, Reach reach);

  const int version_;
  const std::uint64_t id_;
  const int rank_;
  void* const* table_;
  void* context_ = nullptr;
  std::array<std::uint64_t, 5> sequence_{};
  std::vector<void*> running_;
};

}  // namespace farspan::test
