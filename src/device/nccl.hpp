#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "device/cuda_api.hpp"
#include "farspan/scalar.hpp"

/// The one wrapper around libnccl.so.2, which is loaded on first use. It needs no header of NCCL's.
namespace farspan::nccl {

using Communicator = struct OpaqueCommunicator*;
using UniqueId = std::array<char, 128>;

enum class Result { success = 0, in_progress = 7 };
enum class Operator { sum, product, max, min, average };
enum class Type { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16 };

/// The first that can do without blocking: 2.14.0.
inline constexpr int kOldestVersion = 21400;

/// As that version has it. Later ones take defaults for the fields that they have added.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xCAFEBEEF;
  unsigned version = kOldestVersion;
  int blocking = 0;
  /// Its padding, which is where later versions have a field that is undefined so.
  int next = INT32_MIN;
};

// clang-format off
/// X(our name, the library's symbol, parameters). Each returns a Result.
#define FARSPAN_NCCL_FUNCTIONS(X)                                                                  \
  X(get_unique_id, ncclGetUniqueId, (UniqueId*))                                                   \
  X(init, ncclCommInitRankConfig, (Communicator*, int size, UniqueId, int rank, Config*))          \
  X(get_async_error, ncclCommGetAsyncError, (Communicator, Result*))                               \
  X(finalize, ncclCommFinalize, (Communicator))                                                    \
  X(destroy, ncclCommDestroy, (Communicator))                                                      \
  X(abort, ncclCommAbort, (Communicator))                                                          \
  X(group_start, ncclGroupStart, ())                                                               \
  X(group_end, ncclGroupEnd, ())                                                                   \
  X(all_reduce, ncclAllReduce,                                                                     \
    (const void*, void*, std::size_t, Type, Operator, Communicator, cuda::Stream))                 \
  X(reduce, ncclReduce,                                                                            \
    (const void*, void*, std::size_t, Type, Operator, int root, Communicator, cuda::Stream))       \
  X(broadcast, ncclBroadcast,                                                                      \
    (const void*, void*, std::size_t, Type, int root, Communicator, cuda::Stream))                 \
  X(all_gather, ncclAllGather,                                                                     \
    (const void*, void*, std::size_t each, Type, Communicator, cuda::Stream))                      \
  X(reduce_scatter, ncclReduceScatter,                                                             \
    (const void*, void*, std::size_t each, Type, Operator, Communicator, cuda::Stream))            \
  X(send, ncclSend, (const void*, std::size_t, Type, int peer, Communicator, cuda::Stream))        \
  X(receive, ncclRecv, (void*, std::size_t, Type, int peer, Communicator, cuda::Stream))
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FARSPAN_NCCL_MEMBER(name, symbol, parameters) Result(*name) parameters = nullptr;
  FARSPAN_NCCL_FUNCTIONS(FARSPAN_NCCL_MEMBER)
#undef FARSPAN_NCCL_MEMBER
  const char* (*error_text)(Result) = nullptr;
  const char* (*last_error)(Communicator) = nullptr;
};

/// Throws `unsupported`, with the fix, if it is missing or too old. Thread-safe.
const Library& library();

/// Unless `result` is success or in progress, throws "cannot <action>: <NCCL's text>".
void check(Result result, std::string_view action);

/// Nothing for one that NCCL lacks.
std::optional<Type> type_of(Scalar type);
Operator operator_of(Reduction reduction);

}  // namespace farspan::nccl
