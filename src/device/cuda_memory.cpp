#include "device/cuda_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/pages.hpp"
#include "base/units.hpp"
#include "device/cuda_driver.hpp"
#include "topology/numa.hpp"

namespace farspan::device {
namespace {

using cuda::Result;

/// Virtual memory, because cuMemFree waits for the whole device and memory from a stream-ordered
/// pool cannot be exported as a dma-buf.
class Frames final : public Memory {
 public:
  explicit Frames(int ordinal) : ordinal_(ordinal) {}
  Frames(const Frames&) = delete;
  Frames& operator=(const Frames&) = delete;

  ~Frames() override {
    cuda::clean_up(ordinal_, [&](const cuda::Driver& driver) {
      if (mapped_) driver.mem_unmap(address_, size_);
      if (address_ != 0) driver.mem_address_free(address_, size_);
    });
  }

  /// Apart from the constructor, so that the destructor undoes a failure.
  void map(std::size_t size, const cuda::AllocationProperties& properties, int user) {
    const auto& driver = cuda::driver();
    cuda::Address address = 0;
    cuda::check(driver.mem_address_reserve(&address, size, 0, 0, 0), "reserve device addresses");
    address_ = address;
    size_ = size;
    cuda::MemoryHandle handle = 0;
    cuda::check(driver.mem_create(&handle, size, &properties, 0), "allocate device memory");
    const Result result = driver.mem_map(address, size, 0, handle, 0);
    mapped_ = result == Result::success;
    driver.mem_release(handle);  // The mapping keeps the memory.
    cuda::check(result, "map device memory");
    const std::array<cuda::Access, 2> access{{{properties.location}, {{.id = user}}}};
    cuda::check(driver.mem_set_access(address, size, access.data(), user == ordinal_ ? 1 : 2),
                "enable device memory");
  }

  [[nodiscard]] std::byte* data() const override { return cuda::pointer(address_); }

 private:
  int ordinal_;
  cuda::Address address_ = 0;
  std::size_t size_ = 0;
  bool mapped_ = false;
};

struct Pinned {
  Pages mapping;
  std::optional<unsigned> numa_node;
};

struct SpareStaging {
  std::mutex mutex;
  std::list<Pinned> mappings;
};

SpareStaging& spare_staging() {
  static auto& spare = *new SpareStaging;
  return spare;
}

class Staging final : public Memory {
 public:
  Staging(int ordinal, std::size_t size, std::optional<unsigned> numa_node) : ordinal_(ordinal) {
    const cuda::ContextScope scope(ordinal);
    if (take_spare(size, numa_node)) return;
    const Pages& mapping = held_.emplace_back(Pinned{Pages::anonymous(size), numa_node}).mapping;
    if (numa_node && !topology::prefer_node(mapping.data(), size, *numa_node)) {
      log::info("staging for cuda:{} may lie off its NUMA node {}: mbind fails ({})", ordinal,
                *numa_node, errno_text());
    }
    // After a fork, copy-on-write could move this process off the pages that the device knows.
    madvise(mapping.data(), size, MADV_DONTFORK);
    // Mapped, because kernels use it too.
    const unsigned flags = cuda::kHostRegisterPortable | cuda::kHostRegisterDeviceMap;
    cuda::check(cuda::driver().mem_host_register(mapping.data(), size, flags),
                fmt::format("pin {} of host memory for staging", format_size(size)));
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  ~Staging() override {
    cuda::clean_up(ordinal_, [&](const cuda::Driver& /*driver*/) {
      auto& spare = spare_staging();
      const std::lock_guard lock(spare.mutex);
      spare.mappings.splice(spare.mappings.begin(), held_);
    });
    // A forked child lacks the mapping and may have another in its place, so it only forgets it.
    if (!held_.empty()) std::construct_at(&held_.front().mapping);
  }

  [[nodiscard]] std::byte* data() const override { return held_.front().mapping.data(); }

 private:
  bool take_spare(std::size_t size, std::optional<unsigned> numa_node) {
    auto& spare = spare_staging();
    const std::lock_guard lock(spare.mutex);
    const auto found =
        std::find_if(spare.mappings.begin(), spare.mappings.end(), [&](const Pinned& each) {
          return each.mapping.size() == size && each.numa_node == numa_node;
        });
    if (found == spare.mappings.end()) return false;
    held_.splice(held_.begin(), spare.mappings, found);
    return true;
  }

  int ordinal_;
  std::list<Pinned> held_;  // One element, which moves between lists without allocating.
};

class OwnPinned final : public Memory {
 public:
  OwnPinned(int ordinal, std::size_t size, std::optional<unsigned> numa_node)
      : ordinal_(ordinal), memory_(backend({}).allocate_pinned(size, numa_node)) {
    const cuda::ContextScope scope(ordinal);
    madvise(data(), size, MADV_DONTFORK);
    cuda::check(cuda::driver().mem_host_register(data(), std::max<std::size_t>(size, 1),
                                                 cuda::kHostRegisterPortable),
                fmt::format("pin {} of host memory", format_size(size)));
  }
  OwnPinned(const OwnPinned&) = delete;
  OwnPinned& operator=(const OwnPinned&) = delete;

  ~OwnPinned() override {
    // A forked child lacks the mapping and may have another in its place, so it only forgets it.
    Memory* const memory = memory_.release();
    cuda::clean_up(ordinal_, [&](const cuda::Driver& driver) {
      driver.mem_host_unregister(memory->data());
      memory_.reset(memory);
    });
  }

  [[nodiscard]] std::byte* data() const override { return memory_->data(); }

 private:
  int ordinal_;
  std::unique_ptr<Memory> memory_;
};

void check_peer_access(int ordinal, int peer) {
  const auto& driver = cuda::driver();
  std::array<int, 2> devices{};
  cuda::check(driver.device_get(&devices[0], ordinal), "find a device");
  cuda::check(driver.device_get(&devices[1], peer), "find a device");
  int can = 0;
  cuda::check(driver.can_access_peer(&can, devices[0], devices[1]), "ask for peer access");
  if (can == 0) {
    fail(ErrorCode::unsupported,
         "cuda:{} has no peer access to cuda:{}; `farspan topo` shows which GPUs have", ordinal,
         peer);
  }
}

class ReadOnlyPin final : public Memory {
 public:
  ReadOnlyPin(int ordinal, ConstBuffer mapping)
      : ordinal_(ordinal), data_(const_cast<std::byte*>(mapping.data())) {
    const cuda::ContextScope scope(ordinal);
    const Result result = cuda::driver().mem_host_register(
        data_, mapping.size(), cuda::kHostRegisterPortable | cuda::kHostRegisterReadOnly);
    const std::string action =
        fmt::format("pin {} of read-only memory for cuda:{}", format_size(mapping.size()), ordinal);
    // The ways in which the driver turns down a kind of mapping.
    if (result == Result::not_supported || result == Result::not_permitted ||
        result == Result::invalid_value || result == Result::operating_system) {
      fail(ErrorCode::unsupported, "cannot {}: {}", action, cuda::describe(result));
    }
    cuda::check(result, action);
  }
  ReadOnlyPin(const ReadOnlyPin&) = delete;
  ReadOnlyPin& operator=(const ReadOnlyPin&) = delete;

  ~ReadOnlyPin() override {
    cuda::clean_up(ordinal_,
                   [&](const cuda::Driver& driver) { driver.mem_host_unregister(data_); });
  }

  [[nodiscard]] std::byte* data() const override { return data_; }

 private:
  int ordinal_;
  std::byte* data_;
};

/// What the driver knows of one address. For virtual memory, the range is the whole reservation.
struct Pointer {
  cuda::MemoryType type = cuda::MemoryType::none;
  unsigned managed = 0;
  unsigned mapped = 0;
  int ordinal = -1;
  cuda::Address range_start = 0;
  std::size_t range_size = 0;
  unsigned long long buffer_id = 0;

  explicit Pointer(cuda::Address address) {
    using Attribute = cuda::PointerAttribute;
    std::array names{Attribute::memory_type,    Attribute::is_managed,  Attribute::mapped,
                     Attribute::device_ordinal, Attribute::range_start, Attribute::range_size,
                     Attribute::buffer_id};
    std::array<void*, 7> values{&type,        &managed,    &mapped,   &ordinal,
                                &range_start, &range_size, &buffer_id};
    const Result result =
        cuda::driver().pointer_get_attributes(names.size(), names.data(), values.data(), address);
    if (result == Result::invalid_value) {
      type = cuda::MemoryType::none;
    } else {
      cuda::check(result, "look up a device pointer");
    }
  }

  [[nodiscard]] bool is_device_memory() const {
    return type == cuda::MemoryType::device && mapped != 0;
  }
};

}  // namespace

void fail_for_lack_of_cuda_memory(int ordinal, std::size_t size) {
  std::size_t free = 0;
  std::size_t total = 0;
  cuda::check(cuda::driver().mem_get_info(&free, &total), "read the device's free memory");
  fail(ErrorCode::no_space, "cannot allocate {} on cuda:{}: it has {} of {} free; lower the budget",
       format_size(size), ordinal, format_size(free), format_size(total));
}

cuda::AllocationProperties cuda_frame_properties(int ordinal) {
  using Attribute = cuda::DeviceAttribute;
  if (cuda::device_attribute(ordinal, Attribute::virtual_memory_supported) == 0) {
    fail(ErrorCode::device, "cuda:{} lacks virtual memory management, which frames need", ordinal);
  }
  cuda::AllocationProperties properties{.location = {.id = ordinal}};
  if (cuda::device_attribute(ordinal, Attribute::rdma_with_virtual_memory_supported) != 0) {
    properties.rdma_capable = 1;
  }
  return properties;
}

std::byte* cuda_address_of_staging(int ordinal, std::byte* staging) {
  const cuda::ContextScope scope(ordinal);
  cuda::Address mapped = 0;
  cuda::check(cuda::driver().mem_host_get_device_pointer(&mapped, staging, 0),
              "find the device's address for staging");
  return cuda::pointer(mapped);
}

std::size_t cuda_granularity(int ordinal) {
  const cuda::ContextScope scope(ordinal);
  const cuda::AllocationProperties properties = cuda_frame_properties(ordinal);
  std::size_t page = 0;
  cuda::check(cuda::driver().mem_get_granularity(&page, &properties, cuda::Granularity::minimum),
              "read the device's page size");
  return page;
}

std::unique_ptr<Memory> allocate_cuda_frames(int ordinal, std::size_t size, int user) {
  const cuda::ContextScope scope(ordinal);
  if (user != ordinal) check_peer_access(user, ordinal);
  const std::size_t page = std::max(cuda_granularity(ordinal), cuda_granularity(user));
  // Reserving an absurd range would fail too, but as an invalid value.
  if (size > 16_TiB) fail_for_lack_of_cuda_memory(ordinal, size);
  try {
    auto frames = std::make_unique<Frames>(ordinal);
    frames->map(round_up(std::max<std::size_t>(size, 1), page), cuda_frame_properties(ordinal),
                user);
    return frames;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::no_space) fail_for_lack_of_cuda_memory(ordinal, size);
    throw;
  }
}

std::unique_ptr<Memory> allocate_cuda_pinned(int ordinal, std::size_t size,
                                             std::optional<unsigned> numa_node) {
  return std::make_unique<OwnPinned>(ordinal, size, numa_node);
}

std::unique_ptr<Memory> allocate_cuda_staging(int ordinal, std::size_t size,
                                              std::optional<unsigned> numa_node) {
  return std::make_unique<Staging>(
      ordinal, round_up(std::max<std::size_t>(size, 1), sysconf(_SC_PAGESIZE)), numa_node);
}

std::unique_ptr<Memory> pin_cuda_read_only(int ordinal, ConstBuffer mapping) {
  if (mapping.size() == 0 || cuda::address(mapping.data()) % sysconf(_SC_PAGESIZE) != 0) {
    fail(ErrorCode::invalid_argument,
         "cannot pin {} bytes at {:#x}: that is not a mapping of pages", mapping.size(),
         cuda::address(mapping.data()));
  }
  if (cuda::optional_attribute(ordinal, cuda::DeviceAttribute::read_only_host_register_supported) ==
      0) {
    fail(ErrorCode::unsupported, "cuda:{} or its driver cannot pin read-only memory", ordinal);
  }
  return std::make_unique<ReadOnlyPin>(ordinal, mapping);
}

bool is_cuda_managed(int ordinal, const void* address) {
  const cuda::ContextScope scope(ordinal);
  return Pointer(cuda::address(address)).managed != 0;
}

std::uint64_t cuda_allocation_id(int ordinal, const void* address) {
  const cuda::ContextScope scope(ordinal);
  const Pointer pointer(cuda::address(address));
  return pointer.is_device_memory() ? pointer.buffer_id : 0;
}

ConstBuffer check_cuda_buffer(int ordinal, ConstBuffer buffer) {
  if (buffer.size() == 0) return buffer;
  const cuda::ContextScope scope(ordinal);
  const cuda::Address start = cuda::address(buffer.data());
  const auto refusal = [&](const std::string& reason) {
    return make_error(ErrorCode::invalid_argument,
                      "the buffer of {} bytes at {:#x} is not memory of cuda:{}: {}", buffer.size(),
                      start, ordinal, reason);
  };

  const Pointer first(start);
  if (first.managed == 0 && !first.is_device_memory()) {
    throw refusal("it is host memory, or has been freed; for host memory pass the device \"host\"");
  }
  const cuda::Address range_end = first.range_start + first.range_size;
  const auto overrun = [&](cuda::Address end) {
    return refusal(fmt::format("its allocation ends after {} bytes", end - start));
  };
  if (buffer.size() > range_end - start) throw overrun(range_end);
  if (first.managed != 0) return {cuda::pointer(first.range_start), first.range_size};

  // Virtual memory may be several mappings, with holes between them or on different devices.
  cuda::Address known_start = start;
  cuda::Address known_end = start;
  while (known_end < start + buffer.size()) {
    const Pointer next = known_end == start ? first : Pointer(known_end);
    if (!next.is_device_memory()) throw overrun(known_end);
    if (next.ordinal != ordinal) throw refusal(fmt::format("it is on cuda:{}", next.ordinal));
    cuda::Address base = 0;
    std::size_t size = 0;
    cuda::check(cuda::driver().mem_get_address_range(&base, &size, known_end),
                "look up a device allocation");
    if (base + size <= known_end) throw overrun(known_end);
    known_start = std::min(known_start, std::max(base, first.range_start));
    known_end = std::min(base + size, range_end);
  }
  return {cuda::pointer(known_start), known_end - known_start};
}

}  // namespace farspan::device
