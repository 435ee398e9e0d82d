#include "device/cuda_exposure.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "device/cuda_driver.hpp"
#include "device/cuda_memory.hpp"

namespace farspan::device {
namespace {

/// Zero if the driver does not know the attribute.
template <class T>
T pointer_attribute(cuda::PointerAttribute attribute, cuda::Address address) {
  T value{};
  const cuda::Result result = cuda::driver().pointer_get_attribute(&value, attribute, address);
  if (result == cuda::Result::invalid_value || result == cuda::Result::not_supported) return {};
  cuda::check(result, "look up a device pointer");
  return value;
}

/// Why no NIC can reach the allocation or mapping at `address`, with the fix. Null if one can.
const char* why_out_of_reach(int ordinal, cuda::Address address) {
  using Attribute = cuda::PointerAttribute;
  if (pointer_attribute<unsigned>(Attribute::is_managed, address) != 0) {
    return "it is managed memory; allocate it with cudaMalloc";
  }
  if (cuda::optional_attribute(ordinal, cuda::DeviceAttribute::rdma_supported) == 0) {
    return "the GPU or its driver lacks GPUDirect RDMA; use a data-centre or workstation GPU, with "
           "a driver for CUDA 11.3 or later";
  }
  if (pointer_attribute<unsigned>(Attribute::is_rdma_capable, address) != 0) return nullptr;
  if (pointer_attribute<std::uintptr_t>(Attribute::memory_pool, address) != 0) {
    return "it comes from a stream-ordered pool that is not RDMA capable; allocate it with "
           "cudaMalloc instead of cudaMallocAsync";
  }
  if (cuda::optional_attribute(ordinal,
                               cuda::DeviceAttribute::rdma_with_virtual_memory_supported) == 0) {
    return "it is virtual memory, for which this GPU lacks GPUDirect RDMA; allocate it with "
           "cudaMalloc";
  }
  return "it is virtual memory made without gpuDirectRDMACapable; set that flag for cuMemCreate, "
         "or allocate it with cudaMalloc";
}

/// Virtual memory may be several mappings, each made in its own way.
void check_within_reach(int ordinal, Buffer buffer) {
  const cuda::Address start = cuda::address(buffer.data());
  for (cuda::Address at = start; at < start + buffer.size();) {
    if (const char* reason = why_out_of_reach(ordinal, at)) {
      fail(ErrorCode::unsupported, "no NIC can reach the {} at {:#x} on cuda:{}: {}",
           format_size(buffer.size()), start, ordinal, reason);
    }
    cuda::Address base = 0;
    std::size_t size = 0;
    cuda::check(cuda::driver().mem_get_address_range(&base, &size, at),
                "look up a device allocation");
    at = base + size;
  }
}

/// Makes the program's synchronous copies to this allocation finish before they return, so that a
/// NIC does not read older bytes. Virtual memory has this switch only for the whole context, which
/// is the program's to set.
void synchronize_copies(cuda::Address address) {
  const unsigned on = 1;
  const cuda::Result result =
      cuda::driver().pointer_set_attribute(&on, cuda::PointerAttribute::sync_memops, address);
  if (result == cuda::Result::not_supported || result == cuda::Result::invalid_value) return;
  cuda::check(result, "prepare device memory for a NIC");
}

void export_dma_buf(int ordinal, Exposure& exposure) {
  const auto get_handle = cuda::driver().mem_get_handle_for_address_range;
  if (get_handle == nullptr) {
    exposure.why_no_dma_buf =
        "the CUDA driver predates dma-buf; install one for CUDA 11.7 or later";
    return;
  }
  if (cuda::optional_attribute(ordinal, cuda::DeviceAttribute::dma_buf_supported) == 0) {
    exposure.why_no_dma_buf = fmt::format(
        "cuda:{} offers no dma-buf; use NVIDIA's open kernel driver on Linux 5.12 or later",
        ordinal);
    return;
  }
  int fd = -1;
  const cuda::Result result = get_handle(&fd, cuda::address(exposure.pages.data()),
                                         exposure.pages.size(), cuda::RangeHandle::dma_buf, 0);
  if (result != cuda::Result::success) {
    exposure.why_no_dma_buf = fmt::format(
        "the CUDA driver exports no dma-buf for this memory: {}; try memory from cudaMalloc",
        cuda::describe(result));
    return;
  }
  exposure.dma_buf = Descriptor(fd);
  // A program that this one starts must not keep the device's memory alive.
  fcntl(fd, F_SETFD, FD_CLOEXEC);
}

/// Where the driver offers no flush, starting the work after the completion is all that there is.
bool wants_flush(int ordinal) {
  using Attribute = cuda::DeviceAttribute;
  return cuda::driver().flush_rdma_writes != nullptr &&
         cuda::optional_attribute(ordinal, Attribute::rdma_writes_ordering) <
             cuda::kOrderingOwner &&
         (cuda::optional_attribute(ordinal, Attribute::rdma_flush_options) &
          cuda::kFlushOptionHost) != 0;
}

}  // namespace

Exposure CudaExposer::expose(Buffer buffer) {
  if (buffer.size() == 0) fail(ErrorCode::invalid_argument, "cannot expose an empty buffer");
  check_cuda_buffer(ordinal_, buffer);
  const cuda::ContextScope scope(ordinal_);
  check_within_reach(ordinal_, buffer);
  const cuda::Address start = cuda::address(buffer.data());
  synchronize_copies(start);
  flushes_ = wants_flush(ordinal_);

  const std::size_t page = sysconf(_SC_PAGESIZE);
  const cuda::Address first = start / page * page;
  Exposure exposure;
  exposure.pages = {cuda::pointer(first), round_up(start + buffer.size(), page) - first};
  export_dma_buf(ordinal_, exposure);
  return exposure;
}

void CudaExposer::flush_remote_writes() const {
  if (!flushes_) return;
  const cuda::ContextScope scope(ordinal_);
  cuda::check(
      cuda::driver().flush_rdma_writes(cuda::FlushTarget::current_context, cuda::FlushScope::owner),
      "flush a NIC's writes to the device");
}

}  // namespace farspan::device
