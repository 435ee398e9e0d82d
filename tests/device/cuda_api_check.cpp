// Compiles only if our declarations of the driver API agree with the toolkit's.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cuda_double/extra_api.hpp"
#include "device/cuda_driver.hpp"

namespace farspan::cuda {
namespace {

/// The toolkit's name for one of our types.
template <class Ours>
struct Real : std::type_identity<Ours> {};
template <class Ours>
using RealType = typename Real<Ours>::type;

template <class T>
struct Real<T*> : std::type_identity<RealType<T>*> {};
template <class T>
struct Real<const T> : std::type_identity<const RealType<T>> {};
template <class Return, class... Parameters>
struct Real<Return(Parameters...)> : std::type_identity<RealType<Return>(RealType<Parameters>...)> {
};

#define SAME_TYPE(ours, real)                      \
  template <>                                      \
  struct Real<ours> : std::type_identity<real> {}; \
  static_assert(sizeof(ours) == sizeof(real) && alignof(ours) == alignof(real))

SAME_TYPE(Result, CUresult);
SAME_TYPE(Context, CUcontext);
SAME_TYPE(Event, CUevent);
SAME_TYPE(Function, CUfunction);
SAME_TYPE(Graph, CUgraph);
SAME_TYPE(Module, CUmodule);
SAME_TYPE(Stream, CUstream);
SAME_TYPE(DeviceAttribute, CUdevice_attribute);
SAME_TYPE(PointerAttribute, CUpointer_attribute);
SAME_TYPE(MemoryType, CUmemorytype);
SAME_TYPE(CaptureMode, CUstreamCaptureMode);
SAME_TYPE(CaptureStatus, CUstreamCaptureStatus);
SAME_TYPE(Granularity, CUmemAllocationGranularity_flags);
SAME_TYPE(RangeHandle, CUmemRangeHandleType);
SAME_TYPE(FlushTarget, CUflushGPUDirectRDMAWritesTarget);
SAME_TYPE(FlushScope, CUflushGPUDirectRDMAWritesScope);
SAME_TYPE(Advice, CUmem_advise);
SAME_TYPE(Location, CUmemLocation);
SAME_TYPE(AllocationProperties, CUmemAllocationProp);
SAME_TYPE(Access, CUmemAccessDesc);

// cuda.h turns an outdated name into its successor by a macro, which the second assertion notices.
#define EXPANDED(symbol) #symbol
#define SAME_FUNCTION(name, symbol, parameters)                                 \
  static_assert(std::is_same_v<RealType<Result parameters>, decltype(symbol)>); \
  static_assert(std::string_view(#symbol) == EXPANDED(symbol));

FARSPAN_CUDA_FUNCTIONS(SAME_FUNCTION)
FARSPAN_CUDA_OPTIONAL_FUNCTIONS(SAME_FUNCTION)
FARSPAN_CUDA_EXTRA_FUNCTIONS(SAME_FUNCTION)

// cuda.h declares one version of these, and cudaTypedefs.h all.
#define SAME_VERSION(name, real) \
  static_assert(std::is_same_v<RealType<decltype(Driver::name)>, real>)

SAME_VERSION(mem_prefetch_v1, PFN_cuMemPrefetchAsync_v8000);
SAME_VERSION(mem_advise_v1, PFN_cuMemAdvise_v8000);
#if CUDA_VERSION >= 12020
SAME_VERSION(mem_prefetch, PFN_cuMemPrefetchAsync_v12020);
SAME_VERSION(mem_prefetch, decltype(&cuMemPrefetchAsync_v2));
SAME_VERSION(mem_advise, PFN_cuMemAdvise_v12020);
SAME_VERSION(mem_advise, decltype(&cuMemAdvise_v2));
static_assert(kLocationHost == CU_MEM_LOCATION_TYPE_HOST);
#endif

#define SAME_VALUE(ours, real) static_assert(static_cast<long>(ours) == static_cast<long>(real))

SAME_VALUE(Result::success, CUDA_SUCCESS);
SAME_VALUE(Result::invalid_value, CUDA_ERROR_INVALID_VALUE);
SAME_VALUE(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(Result::not_initialized, CUDA_ERROR_NOT_INITIALIZED);
SAME_VALUE(Result::stub_library, CUDA_ERROR_STUB_LIBRARY);
SAME_VALUE(Result::no_device, CUDA_ERROR_NO_DEVICE);
SAME_VALUE(Result::invalid_device, CUDA_ERROR_INVALID_DEVICE);
SAME_VALUE(Result::invalid_handle, CUDA_ERROR_INVALID_HANDLE);
SAME_VALUE(Result::not_found, CUDA_ERROR_NOT_FOUND);
SAME_VALUE(Result::not_ready, CUDA_ERROR_NOT_READY);
SAME_VALUE(Result::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME_VALUE(Result::stream_capture_implicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
SAME_VALUE(Result::peer_access_already_enabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
SAME_VALUE(Result::invalid_image, CUDA_ERROR_INVALID_IMAGE);
SAME_VALUE(Result::no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
SAME_VALUE(Result::invalid_ptx, CUDA_ERROR_INVALID_PTX);
SAME_VALUE(Result::jit_compiler_not_found, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
SAME_VALUE(Result::unsupported_ptx_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
SAME_VALUE(Result::jit_compilation_disabled, CUDA_ERROR_JIT_COMPILATION_DISABLED);
SAME_VALUE(Result::operating_system, CUDA_ERROR_OPERATING_SYSTEM);
SAME_VALUE(Result::not_permitted, CUDA_ERROR_NOT_PERMITTED);
SAME_VALUE(Result::not_supported, CUDA_ERROR_NOT_SUPPORTED);
SAME_VALUE(DeviceAttribute::pci_bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
SAME_VALUE(DeviceAttribute::pci_device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
SAME_VALUE(DeviceAttribute::pci_domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
SAME_VALUE(DeviceAttribute::multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(DeviceAttribute::compute_capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(DeviceAttribute::compute_capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(DeviceAttribute::virtual_memory_supported,
           CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME_VALUE(DeviceAttribute::rdma_with_virtual_memory_supported,
           CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
SAME_VALUE(DeviceAttribute::read_only_host_register_supported,
           CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
SAME_VALUE(DeviceAttribute::rdma_supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
SAME_VALUE(DeviceAttribute::rdma_flush_options,
           CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
SAME_VALUE(DeviceAttribute::rdma_writes_ordering,
           CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
SAME_VALUE(DeviceAttribute::dma_buf_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
SAME_VALUE(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME_VALUE(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME_VALUE(PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME_VALUE(PointerAttribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME_VALUE(PointerAttribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME_VALUE(PointerAttribute::mapped, CU_POINTER_ATTRIBUTE_MAPPED);
SAME_VALUE(PointerAttribute::sync_memops, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
SAME_VALUE(PointerAttribute::buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID);
SAME_VALUE(PointerAttribute::is_rdma_capable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE);
SAME_VALUE(PointerAttribute::memory_pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
SAME_VALUE(MemoryType::host, CU_MEMORYTYPE_HOST);
SAME_VALUE(MemoryType::device, CU_MEMORYTYPE_DEVICE);
SAME_VALUE(CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL);
SAME_VALUE(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE);
SAME_VALUE(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE);
SAME_VALUE(Granularity::minimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
SAME_VALUE(RangeHandle::dma_buf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
SAME_VALUE(FlushTarget::current_context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
SAME_VALUE(FlushScope::owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
SAME_VALUE(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME_VALUE(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(kHostRegisterPortable, CU_MEMHOSTREGISTER_PORTABLE);
SAME_VALUE(kHostRegisterDeviceMap, CU_MEMHOSTREGISTER_DEVICEMAP);
SAME_VALUE(kHostRegisterReadOnly, CU_MEMHOSTREGISTER_READ_ONLY);
SAME_VALUE(kFlushOptionHost, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
SAME_VALUE(kOrderingOwner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
SAME_VALUE(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE);
SAME_VALUE(kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_VALUE(kDeviceCpu, CU_DEVICE_CPU);
SAME_VALUE(DeviceAttribute::concurrent_managed_access,
           CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
SAME_VALUE(Advice::set_read_mostly, CU_MEM_ADVISE_SET_READ_MOSTLY);
SAME_VALUE(Advice::unset_read_mostly, CU_MEM_ADVISE_UNSET_READ_MOSTLY);
SAME_VALUE(Advice::set_preferred_location, CU_MEM_ADVISE_SET_PREFERRED_LOCATION);
SAME_VALUE(Advice::unset_preferred_location, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION);
SAME_VALUE(kAttachGlobal, CU_MEM_ATTACH_GLOBAL);

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses.
#define SAME_FIELD(type, ours, real)                                      \
  static_assert(offsetof(type, ours) == offsetof(RealType<type>, real) && \
                sizeof(type{}.ours) == sizeof(RealType<type>{}.real))
// NOLINTEND(bugprone-macro-parentheses)

SAME_FIELD(Location, type, type);
SAME_FIELD(Location, id, id);
SAME_FIELD(AllocationProperties, type, type);
SAME_FIELD(AllocationProperties, handle_types, requestedHandleTypes);
SAME_FIELD(AllocationProperties, location, location);
SAME_FIELD(AllocationProperties, win32_metadata, win32HandleMetaData);
SAME_FIELD(AllocationProperties, compression, allocFlags.compressionType);
SAME_FIELD(AllocationProperties, rdma_capable, allocFlags.gpuDirectRDMACapable);
SAME_FIELD(AllocationProperties, usage, allocFlags.usage);
SAME_FIELD(AllocationProperties, reserved, allocFlags.reserved);
SAME_FIELD(Access, location, location);
SAME_FIELD(Access, flags, flags);

}  // namespace
}  // namespace farspan::cuda
