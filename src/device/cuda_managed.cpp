#include "device/cuda_managed.hpp"

#include "base/fail.hpp"
#include "device/cuda_memory.hpp"
#include "device/cuda_ordering.hpp"

namespace farspan::device {
namespace {

/// The driver's handle of a device that can migrate `buffer`.
int migrating_device(Device device, ConstBuffer buffer) {
  if (device.is_host()) {
    fail(ErrorCode::invalid_argument, "managed memory is guided to a GPU; pass the device cuda:N");
  }
  const int ordinal = device.ordinal();
  const cuda::ContextScope scope(ordinal);
  if (buffer.size() == 0 || !is_cuda_managed(ordinal, buffer.data())) {
    fail(ErrorCode::invalid_argument,
         "the buffer of {} bytes at {:#x} is not managed memory; take it from cudaMallocManaged",
         buffer.size(), cuda::address(buffer.data()));
  }
  check_cuda_buffer(ordinal, buffer);
  if (cuda::optional_attribute(ordinal, cuda::DeviceAttribute::concurrent_managed_access) == 0) {
    fail(ErrorCode::unsupported,
         "{} lacks concurrent managed access, as under WSL, so its managed memory can neither be "
         "prefetched nor exceed its own; use a stream or a cache",
         device.name());
  }
  const auto& driver = cuda::driver();
  if ((driver.mem_prefetch == nullptr && driver.mem_prefetch_v1 == nullptr) ||
      (driver.mem_advise == nullptr && driver.mem_advise_v1 == nullptr)) {
    fail(ErrorCode::device, "the CUDA driver is too old: it lacks cuMemPrefetchAsync");
  }
  int handle = 0;
  cuda::check(driver.device_get(&handle, ordinal), "find the CUDA device");
  return handle;
}

}  // namespace

Migrator::Migrator(Device device, ConstBuffer buffer)
    : device_(device), handle_(migrating_device(device, buffer)), stream_(device.ordinal()) {}

void Migrator::move(ConstBuffer pages, Direction direction) {
  const cuda::ContextScope scope(device_.ordinal());
  const auto& driver = cuda::driver();
  const cuda::Address start = cuda::address(pages.data());
  const bool is_inward = direction == Direction::to_device;
  const cuda::Location target{is_inward ? cuda::kLocationDevice : cuda::kLocationHost,
                              device_.ordinal()};
  cuda::check(driver.mem_prefetch != nullptr
                  ? driver.mem_prefetch(start, pages.size(), target, 0, stream_.get())
                  : driver.mem_prefetch_v1(start, pages.size(),
                                           is_inward ? handle_ : cuda::kDeviceCpu, stream_.get()),
              "prefetch managed memory");
}

void Migrator::follow(const Event& event) { hold(stream_.get(), event); }

std::unique_ptr<Event> Migrator::mark() { return backend(device_).record(stream_.get()); }

void Migrator::hold(Queue queue, const Event& event) const {
  const cuda::ContextScope scope(device_.ordinal());
  cuda::check(cuda::driver().stream_wait_event(static_cast<cuda::Stream>(queue),
                                               CudaEvents::handle_of(event), 0),
              "make a CUDA stream wait");
}

void Migrator::duplicate(ConstBuffer pages, bool is_duplicated) const {
  if (is_duplicated) return advise(pages, cuda::Advice::set_read_mostly);
  // Without a preference the driver may keep any copy, and take the page from a running kernel.
  advise(pages, cuda::Advice::set_preferred_location);
  advise(pages, cuda::Advice::unset_read_mostly);
  advise(pages, cuda::Advice::unset_preferred_location);
}

void Migrator::advise(ConstBuffer pages, cuda::Advice advice) const {
  const cuda::ContextScope scope(device_.ordinal());
  const auto& driver = cuda::driver();
  const cuda::Address start = cuda::address(pages.data());
  cuda::check(driver.mem_advise != nullptr
                  ? driver.mem_advise(start, pages.size(), advice, {.id = device_.ordinal()})
                  : driver.mem_advise_v1(start, pages.size(), advice, handle_),
              "advise on managed memory");
}

}  // namespace farspan::device
