#pragma once

// What NCCL expects of a tuner and a profiler, version by version. An event is declared only as far
// as it is read, so none may be copied or made here.

#include <cstddef>
#include <cstdint>

namespace farspan::nccl {

enum class Result : int { success = 0, invalid_usage = 5 };

enum class LogLevel : int { warn = 2, info = 3 };
inline constexpr unsigned long kLogInit = 0x1;
inline constexpr unsigned long kLogTuning = 0x40;
inline constexpr unsigned long kLogAll = ~0UL;
using Logger = void (*)(LogLevel, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);

struct TunerV2 {
  const char* name;
  Result (*init)(std::size_t ranks, std::size_t nodes, Logger, void** context);
  Result (*choose)(void* context, int collective, std::size_t bytes, int has_collnet, int has_nvls,
                   int pipelined, int* algorithm, int* protocol, int* channels);
  Result (*destroy)(void* context);
};

/// NCCL declares `costs` as float**, and passes a flat array with a row for each algorithm.
struct TunerV3 {
  const char* name;
  decltype(TunerV2::init) init;
  Result (*choose)(void* context, int collective, std::size_t bytes, int pipelined, float* costs,
                   int algorithms, int protocols, int* channels);
  Result (*destroy)(void* context);
};

struct TunerV4 {
  const char* name;
  decltype(TunerV2::init) init;
  Result (*choose)(void* context, int collective, std::size_t bytes, int pipelined, float* costs,
                   int algorithms, int protocols, int is_registered, int* channels);
  Result (*destroy)(void* context);
};

struct TunerV5 {
  const char* name;
  Result (*init)(void** context, std::uint64_t id, std::size_t ranks, std::size_t nodes, Logger,
                 void* domains, void* constants);
  decltype(TunerV4::choose) choose;
  Result (*destroy)(void* context);
};

struct TunerV6 {
  TunerV5 common;
  /// Optional.
  Result (*choose_chunk)(void* context, int collective, std::size_t bytes, int algorithm,
                         int protocol, int channels, std::size_t* chunk_bytes);
};

/// An event's type, and its bit in the mask of those that are wanted.
inline constexpr int kGroupEvent = 1 << 0;
inline constexpr int kCollectiveEvent = 1 << 1;
inline constexpr int kPeerEvent = 1 << 2;
inline constexpr int kKernelEvent = 1 << 6;          // From version 3.
inline constexpr int kCollectiveCallEvent = 1 << 9;  // From version 5.
inline constexpr int kPeerCallEvent = 1 << 10;       // From version 5.

/// Functions and types are numbers in version 1, and names from then on.
template <class Word>
struct CollectiveLaunch {
  std::uint64_t sequence;
  Word function;
  const void* source;
  void* target;
  std::size_t count;
  int root;
  Word type;
};

template <class Word>
struct PeerLaunch {
  Word function;
  void* buffer;
  Word type;
  std::size_t count;
  int peer;
};

/// Up to version 3 each launch names its communicator, and `init` does not.
template <class Word>
struct EarlyEvent {
  std::uint8_t type;
  void* parent;
  int rank;
  const char* communicator_name;
  std::uint64_t communicator;
  union {
    CollectiveLaunch<Word> collective;
    PeerLaunch<Word> peer;
  };
};
using EventV1 = EarlyEvent<std::uint8_t>;
using EventV2 = EarlyEvent<const char*>;  // And 3.

struct EventV4 {
  std::uint8_t type;
  void* parent;
  int rank;
  union {
    CollectiveLaunch<const char*> collective;
    PeerLaunch<const char*> peer;
  };
};

struct CollectiveCall {
  const char* function;
  std::size_t count;
  const char* type;
  int root;
  void* stream;
  bool is_captured;
};

struct PeerCall {
  const char* function;
  std::size_t count;
  const char* type;
  void* stream;
  bool is_captured;
};

/// And 6.
struct EventV5 {
  std::uint64_t type;
  void* parent;
  int rank;
  union {
    CollectiveLaunch<const char*> collective;
    PeerLaunch<const char*> peer;
    CollectiveCall collective_call;
    PeerCall peer_call;
  };
};

using ProfilerInitV1 = Result(void** context, int* mask);
using ProfilerInitV4 = Result(void** context, int* mask, const char* name, std::uint64_t id,
                              int nodes, int ranks, int rank, Logger);
using ProfilerInitV5 = Result(void** context, std::uint64_t id, int* mask, const char* name,
                              int nodes, int ranks, int rank, Logger);

template <class Init, class Event>
struct Profiler {
  const char* name;
  Init* init;
  Result (*start)(void* context, void** handle, const Event*);
  Result (*stop)(void* handle);
  Result (*record_state)(void* handle, int state, void* details);
  Result (*finalize)(void* context);
};

}  // namespace farspan::nccl
