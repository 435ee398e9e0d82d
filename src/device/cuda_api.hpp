#pragma once

#include <array>
#include <cstddef>

/// The part of the CUDA driver API that Farspan uses, declared here so that it builds without the
/// toolkit. Where there is one, tests/device/cuda_api_check.cpp compares this file with cuda.h.
namespace farspan::cuda {

enum class Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  stub_library = 34,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  no_binary_for_gpu = 209,
  invalid_ptx = 218,
  jit_compiler_not_found = 221,
  unsupported_ptx_version = 222,
  jit_compilation_disabled = 223,
  operating_system = 304,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  peer_access_already_enabled = 704,
  not_permitted = 800,
  not_supported = 801,
  stream_capture_implicit = 906,
};

using Address = unsigned long long;
using MemoryHandle = unsigned long long;
using Context = struct OpaqueContext*;
using Event = struct OpaqueEvent*;
using Function = struct OpaqueFunction*;
using Module = struct OpaqueModule*;
using Stream = struct OpaqueStream*;
using HostFunction = void (*)(void*);

enum class DeviceAttribute : int {
  multiprocessor_count = 16,
  pci_bus = 33,
  pci_device = 34,
  pci_domain = 50,
  compute_capability_major = 75,
  compute_capability_minor = 76,
  concurrent_managed_access = 89,
  virtual_memory_supported = 102,
  rdma_with_virtual_memory_supported = 110,
  read_only_host_register_supported = 113,
  rdma_supported = 116,
  rdma_flush_options = 117,
  rdma_writes_ordering = 118,
  dma_buf_supported = 124,
};

enum class PointerAttribute : int {
  memory_type = 2,
  sync_memops = 6,
  buffer_id = 7,
  is_managed = 8,
  device_ordinal = 9,
  range_start = 11,
  range_size = 12,
  mapped = 13,
  is_rdma_capable = 15,
  memory_pool = 17,
};

enum class MemoryType : unsigned { none = 0, host = 1, device = 2 };
enum class CaptureMode : int { global = 0, relaxed = 2 };
enum class CaptureStatus : int { none = 0, active = 1 };
enum class Granularity : int { minimum = 0 };
enum class RangeHandle : int { dma_buf = 1 };
enum class FlushTarget : int { current_context = 0 };
enum class FlushScope : int { owner = 100 };

enum class Advice : int {
  set_read_mostly = 1,
  unset_read_mostly = 2,
  set_preferred_location = 3,
  unset_preferred_location = 4,
};

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostRegisterPortable = 1;
inline constexpr unsigned kHostRegisterDeviceMap = 2;
inline constexpr unsigned kHostRegisterReadOnly = 8;
inline constexpr int kFlushOptionHost = 1;
inline constexpr int kOrderingOwner = 100;
inline constexpr int kLocationDevice = 1;
inline constexpr int kLocationHost = 2;
inline constexpr int kDeviceCpu = -1;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kAccessReadWrite = 3;

struct Location {
  int type = kLocationDevice;
  int id = 0;
};

struct AllocationProperties {
  int type = kAllocationPinned;
  int handle_types = 0;
  Location location{};
  void* win32_metadata = nullptr;
  unsigned char compression = 0;
  unsigned char rdma_capable = 0;
  unsigned short usage = 0;
  std::array<unsigned char, 4> reserved{};
};

struct Access {
  Location location{};
  int flags = kAccessReadWrite;
};

// clang-format off
/// X(our name, the driver's symbol, parameters). Each returns a Result.
#define FARSPAN_CUDA_FUNCTIONS(X)                                                                  \
  X(init, cuInit, (unsigned flags))                                                                \
  X(get_error_name, cuGetErrorName, (Result, const char**))                                        \
  X(get_error_string, cuGetErrorString, (Result, const char**))                                    \
  X(device_get_count, cuDeviceGetCount, (int*))                                                    \
  X(device_get, cuDeviceGet, (int* device, int ordinal))                                           \
  X(device_get_name, cuDeviceGetName, (char*, int length, int device))                             \
  X(device_get_attribute, cuDeviceGetAttribute, (int*, DeviceAttribute, int device))               \
  X(can_access_peer, cuDeviceCanAccessPeer, (int*, int device, int peer))                          \
  X(enable_peer_access, cuCtxEnablePeerAccess, (Context peer, unsigned flags))                     \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, (Context*, int device))                      \
  X(context_push, cuCtxPushCurrent_v2, (Context))                                                  \
  X(context_pop, cuCtxPopCurrent_v2, (Context*))                                                   \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (CaptureMode*))                      \
  X(stream_create, cuStreamCreate, (Stream*, unsigned flags))                                      \
  X(stream_create_with_priority, cuStreamCreateWithPriority, (Stream*, unsigned flags, int))       \
  X(stream_priority_range, cuCtxGetStreamPriorityRange, (int* least, int* greatest))               \
  X(stream_destroy, cuStreamDestroy_v2, (Stream))                                                  \
  X(stream_query, cuStreamQuery, (Stream))                                                         \
  X(stream_synchronize, cuStreamSynchronize, (Stream))                                             \
  X(stream_wait_event, cuStreamWaitEvent, (Stream, Event, unsigned flags))                         \
  X(stream_is_capturing, cuStreamIsCapturing, (Stream, CaptureStatus*))                            \
  X(event_create, cuEventCreate, (Event*, unsigned flags))                                         \
  X(event_destroy, cuEventDestroy_v2, (Event))                                                     \
  X(event_record, cuEventRecord, (Event, Stream))                                                  \
  X(event_query, cuEventQuery, (Event))                                                            \
  X(event_synchronize, cuEventSynchronize, (Event))                                                \
  X(mem_get_info, cuMemGetInfo_v2, (std::size_t* free, std::size_t* total))                        \
  X(mem_alloc, cuMemAlloc_v2, (Address*, std::size_t))                                             \
  X(mem_free, cuMemFree_v2, (Address))                                                             \
  X(mem_get_granularity, cuMemGetAllocationGranularity,                                            \
    (std::size_t*, const AllocationProperties*, Granularity))                                      \
  X(mem_address_reserve, cuMemAddressReserve,                                                      \
    (Address*, std::size_t size, std::size_t alignment, Address hint, unsigned long long flags))   \
  X(mem_address_free, cuMemAddressFree, (Address, std::size_t))                                    \
  X(mem_create, cuMemCreate,                                                                       \
    (MemoryHandle*, std::size_t, const AllocationProperties*, unsigned long long flags))           \
  X(mem_release, cuMemRelease, (MemoryHandle))                                                     \
  X(mem_map, cuMemMap,                                                                             \
    (Address, std::size_t size, std::size_t offset, MemoryHandle, unsigned long long flags))       \
  X(mem_unmap, cuMemUnmap, (Address, std::size_t))                                                 \
  X(mem_set_access, cuMemSetAccess, (Address, std::size_t size, const Access*, std::size_t count)) \
  X(mem_get_address_range, cuMemGetAddressRange_v2, (Address* base, std::size_t*, Address))        \
  X(mem_host_register, cuMemHostRegister_v2, (void*, std::size_t, unsigned flags))                 \
  X(mem_host_unregister, cuMemHostUnregister, (void*))                                             \
  X(mem_host_get_device_pointer, cuMemHostGetDevicePointer_v2, (Address*, void*, unsigned flags))  \
  X(pointer_get_attribute, cuPointerGetAttribute, (void* value, PointerAttribute, Address))        \
  X(pointer_set_attribute, cuPointerSetAttribute, (const void* value, PointerAttribute, Address))  \
  X(pointer_get_attributes, cuPointerGetAttributes,                                                \
    (unsigned count, PointerAttribute*, void** values, Address))                                   \
  X(memcpy_to_device_async, cuMemcpyHtoDAsync_v2, (Address, const void*, std::size_t, Stream))     \
  X(memcpy_to_host_async, cuMemcpyDtoHAsync_v2, (void*, Address, std::size_t, Stream))             \
  X(memcpy_on_device_async, cuMemcpyDtoDAsync_v2, (Address to, Address from, std::size_t, Stream)) \
  X(memcpy_peer_async, cuMemcpyPeerAsync,                                                          \
    (Address to, Context, Address from, Context, std::size_t, Stream))                             \
  X(memset_async, cuMemsetD8Async, (Address, unsigned char, std::size_t, Stream))                  \
  X(module_load_data, cuModuleLoadData, (Module*, const void* image))                              \
  X(module_unload, cuModuleUnload, (Module))                                                       \
  X(module_get_function, cuModuleGetFunction, (Function*, Module, const char* name))               \
  X(launch_kernel, cuLaunchKernel,                                                                 \
    (Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,                \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream, void** arguments,          \
     void** extra))                                                                                \
  X(launch_host_function, cuLaunchHostFunc, (Stream, HostFunction, void* argument))

/// Likewise, those that older drivers lack.
#define FARSPAN_CUDA_OPTIONAL_FUNCTIONS(X)                                                         \
  X(mem_get_handle_for_address_range, cuMemGetHandleForAddressRange,                               \
    (void* handle, Address, std::size_t, RangeHandle, unsigned long long flags))                   \
  X(flush_rdma_writes, cuFlushGPUDirectRDMAWrites, (FlushTarget, FlushScope))

/// Those that CUDA 12.2 gave a second version. The first is for drivers that lack it.
#define FARSPAN_CUDA_VERSIONED_FUNCTIONS(X)                                                        \
  X(mem_prefetch, cuMemPrefetchAsync_v2, (Address, std::size_t, Location, unsigned flags, Stream)) \
  X(mem_prefetch_v1, cuMemPrefetchAsync, (Address, std::size_t, int device, Stream))               \
  X(mem_advise, cuMemAdvise_v2, (Address, std::size_t, Advice, Location))                          \
  X(mem_advise_v1, cuMemAdvise, (Address, std::size_t, Advice, int device))
// clang-format on

inline Address address(const void* pointer) { return reinterpret_cast<Address>(pointer); }

inline std::byte* pointer(Address address) { return reinterpret_cast<std::byte*>(address); }

}  // namespace farspan::cuda
