#pragma once

#include "device/cuda_api.hpp"

/// Driver functions that only tests call, in the manner of device/cuda_api.hpp.
namespace farspan::cuda {

using Graph = struct OpaqueGraph*;

inline constexpr unsigned kAttachGlobal = 1;

// clang-format off
#define FARSPAN_CUDA_EXTRA_FUNCTIONS(X)                                            \
  X(context_get_current, cuCtxGetCurrent, (Context*))                              \
  X(context_synchronize, cuCtxSynchronize, ())                                     \
  X(mem_alloc_async, cuMemAllocAsync, (Address*, std::size_t, Stream))             \
  X(mem_free_async, cuMemFreeAsync, (Address, Stream))                             \
  X(mem_alloc_managed, cuMemAllocManaged, (Address*, std::size_t, unsigned flags)) \
  X(stream_get_priority, cuStreamGetPriority, (Stream, int*))                      \
  X(stream_begin_capture, cuStreamBeginCapture_v2, (Stream, CaptureMode))          \
  X(stream_end_capture, cuStreamEndCapture, (Stream, Graph*))                      \
  X(graph_destroy, cuGraphDestroy, (Graph))
// clang-format on

}  // namespace farspan::cuda
