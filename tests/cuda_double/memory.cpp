// Allocation of every kind, pinning, and questions about pointers.

#include "cuda_double/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <map>
#include <memory>
#include <span>

#include "cuda_double/managed.hpp"
#include "cuda_double/platform.hpp"
#include "cuda_double/rdma.hpp"

namespace farspan::cuda_double {
namespace {

constexpr std::size_t kGranularity = std::size_t{2} << 20U;
constexpr std::size_t kJunkBytes = std::size_t{16} << 20U;
constexpr std::size_t kLargestReservation = std::size_t{1} << 43U;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
/// Sets a kernel's address for pinned memory apart from the host's, as some machines do.
constexpr Address kMappedBit = Address{1} << 62U;

enum class Kind { plain, stream_ordered, managed, reservation };

/// An allocation or reservation. Its addresses fault; its bytes lie `shift` further on.
struct Range {
  std::size_t size = 0;
  Kind kind = Kind::plain;
  std::size_t shift = 0;
};

/// Counts against a device's capacity for as long as it lives, unless it is managed.
struct Physical {
  Physical(int its_device, std::size_t its_size, bool is_managed = false);
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical();

  int device;
  std::size_t size;
  std::size_t counted;
  /// For memory from cuMemCreate: shared pages, which each of its mappings duplicates.
  void* pages = nullptr;
  bool ever_mapped = false;
  bool rdma_capable = false;
};

struct Mapped {
  std::size_t size = 0;
  std::shared_ptr<Physical> physical;
  std::bitset<kMostDevices> granted;  ///< The devices that may use it.
  std::uint64_t buffer_id = 0;
  bool exposed = false;
  bool syncs_memops = false;
};

struct Pinned {
  std::size_t size = 0;
  int device = 0;
  unsigned flags = 0;
};

struct State {
  std::uint64_t capacity = setting("CUDA_DOUBLE_MEMORY", std::uint64_t{4} << 30U);
  std::array<std::uint64_t, kMostDevices> used{};
  std::map<Address, Range> ranges;
  std::map<Address, Range> reusable;
  std::map<Address, Mapped> mappings;
  std::map<Address, Pinned> pinned;
  std::map<MemoryHandle, std::shared_ptr<Physical>> handles;
  MemoryHandle next_handle = 1;
  std::uint64_t next_buffer_id = 1;
};

State& state() { return global<State>(); }

Physical::Physical(int its_device, std::size_t its_size, bool is_managed)
    : device(its_device), size(its_size), counted(is_managed ? 0 : its_size) {
  state().used.at(device) += counted;
}

Physical::~Physical() {
  state().used.at(device) -= counted;
  if (pages != nullptr) munmap(pages, size);
}

std::uint64_t free_bytes(int device) { return state().capacity - state().used.at(device); }

/// The entry that holds `address`, or null.
template <class Map>
typename Map::value_type* holding(Map& map, Address address) {
  auto found = map.upper_bound(address);
  if (found == map.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
}

template <class Map>
bool overlaps(Map& map, Span span) {
  const auto next = map.lower_bound(span.start);
  return holding(map, span.start) != nullptr ||
         (next != map.end() && next->first - span.start < span.size);
}

template <class Map>
std::uint64_t total_size(const Map& map) {
  std::uint64_t total = 0;
  for (const auto& [start, entry] : map) total += entry.size;
  return total;
}

Address align(Address value) { return (value + kGranularity - 1) / kGranularity * kGranularity; }

/// Unless a test asks for it, addresses are never used again, so a stale pointer is always
/// noticed. Returns 0 for none.
Address reserve(std::size_t size, Kind kind) {
  auto& reusable = state().reusable;
  if (!platform().reuses_addresses) reusable.clear();
  const auto fit = std::find_if(reusable.begin(), reusable.end(), [&](const auto& entry) {
    return entry.second.size == size && entry.second.kind == kind;
  });
  if (fit != reusable.end()) return state().ranges.insert(reusable.extract(fit)).position->first;
  if (size > kLargestReservation) return 0;
  const std::size_t shift = kind == Kind::managed ? 0 : align(size) + kGranularity;
  void* space = mmap(nullptr, shift + align(size) + 2 * kGranularity, PROT_NONE, kUnbacked, -1, 0);
  if (space == MAP_FAILED) return 0;
  const Address start = align(address(space));
  state().ranges[start] = {size, kind, shift};
  return start;
}

void unreserve(Address start) {
  auto range = state().ranges.extract(start);
  if (platform().reuses_addresses) state().reusable.insert(std::move(range));
}

std::byte* shifted(Address start) {
  return pointer(start + holding(state().ranges, start)->second.shift);
}

/// No device may use it yet.
Mapped& map(Address start, const std::shared_ptr<Physical>& physical) {
  std::byte* bytes = shifted(start);
  const std::size_t size = physical->size;
  require(physical->pages != nullptr
              ? mremap(physical->pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, bytes) == bytes
              : mprotect(bytes, size, PROT_READ | PROT_WRITE) == 0,
          "the host has no memory for the double");
  if (!std::exchange(physical->ever_mapped, true)) {
    std::memset(bytes, 0xDB, std::min(size, kJunkBytes));
  }
  return state().mappings[start] = {size, physical, {}, state().next_buffer_id++};
}

/// The pages are replaced, so a NIC that still holds them keeps the old ones.
void unmap(Address start) {
  const Mapped& mapping = state().mappings.at(start);
  if (mapping.exposed) withdraw_from_nics({start, mapping.size});
  require(mmap(shifted(start), mapping.size, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0) != MAP_FAILED,
          "the host cannot unmap the double's memory");
  state().mappings.erase(start);
}

Result allocate(Address* start, std::size_t size, Kind kind) {
  require_no_capture();
  if (size == 0) return Result::invalid_value;
  const bool is_managed = kind == Kind::managed;
  if (!is_managed && size > free_bytes(current_device())) return Result::out_of_memory;
  *start = reserve(size, kind);
  if (*start == 0) return Result::out_of_memory;
  const auto physical = std::make_shared<Physical>(current_device(), size, is_managed);
  if (is_managed) add_managed({*start, size});
  physical->rdma_capable = kind == Kind::plain;
  map(*start, physical).granted.set(current_device());
  return Result::success;
}

const Range& allocation_at(Address start) {
  const auto found = state().ranges.find(start);
  require(found != state().ranges.end() && found->second.kind != Kind::reservation,
          "{:#x} is not the start of a live allocation", start);
  return found->second;
}

void free_allocation(Address start) {
  require_unused({start, allocation_at(start).size});
  remove_managed({start, allocation_at(start).size});
  unmap(start);
  unreserve(start);
}

/// The starts of the mappings that make up exactly `span`.
std::vector<Address> whole_mappings(Span span) {
  std::vector<Address> starts;
  for (Address at = span.start; at != span.start + span.size;) {
    const auto found = state().mappings.find(at);
    require(found != state().mappings.end() && found->second.size <= span.start + span.size - at &&
                holding(state().ranges, at)->second.kind == Kind::reservation,
            "the range is not made of whole mappings");
    starts.push_back(at);
    at += found->second.size;
  }
  return starts;
}

bool is_valid(const AllocationProperties& properties) {
  const int device = properties.location.id;
  return properties.type == kAllocationPinned && properties.location.type == kLocationDevice &&
         exists(device) &&
         (properties.rdma_capable == 0 ||
          offers(device, DeviceAttribute::rdma_with_virtual_memory_supported));
}

bool is_rdma_capable(const Mapped& mapping) {
  return mapping.physical->rdma_capable &&
         offers(mapping.physical->device, DeviceAttribute::rdma_supported);
}

template <class T>
void store(void* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

}  // namespace

std::byte* backing(Span span, int device) {
  const auto* range = holding(state().ranges, span.start);
  require(range != nullptr, "{:#x} is not device memory", span.start);
  require(span.size <= range->first + range->second.size - span.start,
          "{} bytes at {:#x} are out of range: the allocation has {} bytes at {:#x}", span.size,
          span.start, range->second.size, range->first);
  for (Address at = span.start; at < span.start + span.size;) {
    const auto* mapping = holding(state().mappings, at);
    require(mapping != nullptr && mapping->second.granted.any(),
            "{:#x} is not mapped and accessible", at);
    const Kind kind = range->second.kind;
    const int owner = mapping->second.physical->device;
    require(mapping->second.granted.test(device) || kind == Kind::managed ||
                (kind == Kind::plain && has_enabled_peer(device, owner)),
            "{:#x} is memory of another device, or cuda:{} was not granted access", at, device);
    at = mapping->first + mapping->second.size;
  }
  return shifted(span.start);
}

bool is_device_address(Address address) { return holding(state().ranges, address) != nullptr; }

void require_pinned(Span span, Use use) {
  const auto* pinned = holding(state().pinned, span.start);
  require(pinned != nullptr && span.size <= pinned->first + pinned->second.size - span.start &&
              ((pinned->second.flags & kHostRegisterPortable) != 0 ||
               pinned->second.device == current_device()),
          "an asynchronous copy uses pageable memory: {} bytes at {:#x}", span.size, span.start);
  require(use == Use::read || (pinned->second.flags & kHostRegisterReadOnly) == 0,
          "{:#x} is pinned read-only", span.start);
}

std::optional<Address> host_address(Address mapped) {
  const Address host = mapped ^ kMappedBit;
  return holding(state().pinned, host) != nullptr ? std::optional(host) : std::nullopt;
}

std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

std::optional<Exposed> expose(Span span) {
  const auto* range = holding(state().ranges, span.start);
  if (range == nullptr || span.size == 0) return std::nullopt;
  const auto page_end = [](Address at) {
    return (at + page_size() - 1) / page_size() * page_size();
  };
  if (span.size > page_end(range->first + range->second.size) - span.start) return std::nullopt;
  std::vector<Mapped*> parts;
  for (Address at = span.start; at < span.start + span.size;) {
    auto* mapping = holding(state().mappings, at);
    if (mapping == nullptr || !is_rdma_capable(mapping->second)) return std::nullopt;
    parts.push_back(&mapping->second);
    if (parts.back()->physical->device != parts.front()->physical->device) return std::nullopt;
    at = page_end(mapping->first + mapping->second.size);
  }
  for (Mapped* part : parts) part->exposed = true;
  return Exposed{parts.front()->physical->device, parts.front()->buffer_id, shifted(span.start)};
}

std::uint64_t total_pinned() { return total_size(state().pinned); }
std::uint64_t total_reserved() { return total_size(state().ranges); }

Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  CUDA_DOUBLE_ENTER(context)
  *free = free_bytes(current_device());
  *total = state().capacity;
  return Result::success;
}

Result cuMemAlloc_v2(Address* start, std::size_t size) {
  CUDA_DOUBLE_ENTER(context)
  return allocate(start, size, Kind::plain);
}

Result cuMemAllocManaged(Address* start, std::size_t size, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  return flags == kAttachGlobal ? allocate(start, size, Kind::managed) : Result::invalid_value;
}

Result cuMemAllocAsync(Address* start, std::size_t size, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  submit(stream, {});
  return allocate(start, size, Kind::stream_ordered);
}

Result cuMemFree_v2(Address start) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  const Kind kind = allocation_at(start).kind;
  free_allocation(start);
  if (kind != Kind::stream_ordered) require_idle(current_device());
  return Result::success;
}

Result cuMemFreeAsync(Address start, Stream stream) {
  CUDA_DOUBLE_ENTER(context)
  allocation_at(start);
  submit(stream, {.body = [start] {
           const Lock later = lock_all();
           free_allocation(start);
         }});
  return Result::success;
}

Result cuMemGetAllocationGranularity(std::size_t* size, const AllocationProperties* properties,
                                     Granularity /*option*/) {
  CUDA_DOUBLE_ENTER(init)
  *size = kGranularity;
  return is_valid(*properties) ? Result::success : Result::invalid_value;
}

Result cuMemAddressReserve(Address* start, std::size_t size, std::size_t alignment,
                           Address /*hint*/, unsigned long long flags) {
  CUDA_DOUBLE_ENTER(init)
  require(size % kGranularity == 0, "the size is not a multiple of the granularity");
  if (size == 0 || alignment > kGranularity || flags != 0) return Result::invalid_value;
  *start = reserve(size, Kind::reservation);
  return *start != 0 ? Result::success : Result::out_of_memory;
}

Result cuMemAddressFree(Address start, std::size_t size) {
  CUDA_DOUBLE_ENTER(context)
  const auto found = state().ranges.find(start);
  require(found != state().ranges.end() && found->second.kind == Kind::reservation &&
              found->second.size == size,
          "that is not the address and size of a reservation");
  require(!overlaps(state().mappings, {start, size}), "the reservation is still mapped");
  unreserve(start);
  return Result::success;
}

Result cuMemCreate(MemoryHandle* handle, std::size_t size, const AllocationProperties* properties,
                   unsigned long long flags) {
  CUDA_DOUBLE_ENTER(init)
  require(size % kGranularity == 0, "the size is not a multiple of the granularity");
  if (size == 0 || !is_valid(*properties) || flags != 0) return Result::invalid_value;
  if (size > free_bytes(properties->location.id)) return Result::out_of_memory;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return Result::out_of_memory;
  *handle = state().next_handle++;
  state().handles[*handle] = std::make_shared<Physical>(properties->location.id, size);
  state().handles[*handle]->pages = pages;
  state().handles[*handle]->rdma_capable = properties->rdma_capable != 0;
  return Result::success;
}

Result cuMemRelease(MemoryHandle handle) {
  CUDA_DOUBLE_ENTER(init)
  require(state().handles.erase(handle) == 1, "the handle has been released, or never existed");
  return Result::success;
}

Result cuMemMap(Address start, std::size_t size, std::size_t offset, MemoryHandle handle,
                unsigned long long flags) {
  CUDA_DOUBLE_ENTER(init)
  const auto found = state().handles.find(handle);
  require(found != state().handles.end(), "the handle has been released, or never existed");
  require(offset == 0 && flags == 0 && size == found->second->size && start % kGranularity == 0,
          "a mapping must be aligned and take the whole of its handle");
  const auto* range = holding(state().ranges, start);
  require(range != nullptr && range->second.kind == Kind::reservation &&
              size <= range->first + range->second.size - start &&
              !overlaps(state().mappings, {start, size}),
          "the addresses are not reserved and unmapped");
  map(start, found->second);
  return Result::success;
}

Result cuMemSetAccess(Address start, std::size_t size, const Access* access, std::size_t count) {
  CUDA_DOUBLE_ENTER(init)
  if (count == 0) return Result::invalid_value;
  const std::vector<Address> starts = whole_mappings({start, size});
  std::bitset<kMostDevices> granted;
  for (const Access& grant : std::span(access, count)) {
    require(grant.flags == kAccessReadWrite && grant.location.type == kLocationDevice,
            "only read-write access for devices is modelled");
    const int user = grant.location.id;
    if (!exists(user)) return Result::invalid_device;
    for (const Address each : starts) {
      const int owner = state().mappings.at(each).physical->device;
      if (user != owner && !can_access_peer(user, owner)) return Result::invalid_device;
    }
    granted.set(user);
  }
  for (const Address each : starts) state().mappings.at(each).granted |= granted;
  return Result::success;
}

Result cuMemUnmap(Address start, std::size_t size) {
  CUDA_DOUBLE_ENTER(context)
  require_unused({start, size});
  for (const Address each : whole_mappings({start, size})) unmap(each);
  return Result::success;
}

Result cuMemHostRegister_v2(void* data, std::size_t size, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  require_no_capture();
  if (data == nullptr || size == 0) return Result::invalid_value;
  if ((flags & kHostRegisterReadOnly) != 0 &&
      !offers(current_device(), DeviceAttribute::read_only_host_register_supported)) {
    return Result::not_supported;
  }
  const Span span{address(data), size};
  require(!overlaps(state().pinned, span) && !overlaps(state().ranges, span),
          "the memory is already pinned, or is not host memory");
  state().pinned[span.start] = {size, current_device(), flags};
  return Result::success;
}

Result cuMemHostUnregister(void* data) {
  CUDA_DOUBLE_ENTER(context)
  const auto found = state().pinned.find(address(data));
  require(found != state().pinned.end(), "that is not the start of pinned memory");
  require_unused({found->first, found->second.size});
  require_idle(current_device());
  state().pinned.erase(found);
  return Result::success;
}

Result cuMemHostGetDevicePointer_v2(Address* mapped, void* data, unsigned flags) {
  CUDA_DOUBLE_ENTER(context)
  const auto* pinned = holding(state().pinned, address(data));
  if (pinned == nullptr || (pinned->second.flags & kHostRegisterDeviceMap) == 0 || flags != 0) {
    return Result::invalid_value;
  }
  *mapped = address(data) | kMappedBit;
  return Result::success;
}

Result cuMemGetAddressRange_v2(Address* base, std::size_t* size, Address at) {
  CUDA_DOUBLE_ENTER(context)
  const auto* mapping = holding(state().mappings, at);
  if (mapping == nullptr) return Result::not_found;
  if (base != nullptr) *base = mapping->first;
  if (size != nullptr) *size = mapping->second.size;
  return Result::success;
}

Result cuPointerSetAttribute(const void* value, PointerAttribute name, Address at) {
  CUDA_DOUBLE_ENTER(context)
  auto* mapping = holding(state().mappings, at);
  if (mapping == nullptr || name != PointerAttribute::sync_memops) return Result::invalid_value;
  if (holding(state().ranges, at)->second.kind == Kind::reservation) return Result::not_supported;
  mapping->second.syncs_memops = *static_cast<const unsigned*>(value) != 0;
  return Result::success;
}

Result cuPointerGetAttribute(void* value, PointerAttribute name, Address at) {
  CUDA_DOUBLE_ENTER(init)
  const auto* found = holding(state().mappings, at);
  if (found == nullptr) return Result::invalid_value;
  const Mapped& mapping = found->second;
  const Kind kind = holding(state().ranges, at)->second.kind;
  switch (name) {
    case PointerAttribute::is_managed: store(value, kind == Kind::managed); break;
    case PointerAttribute::sync_memops: store(value, mapping.syncs_memops); break;
    case PointerAttribute::is_rdma_capable: store(value, is_rdma_capable(mapping)); break;
    case PointerAttribute::memory_pool: store(value, Address{kind == Kind::stream_ordered}); break;
    default: abort_with(fmt::format("attribute {} is not modelled", static_cast<int>(name)));
  }
  return Result::success;
}

Result cuPointerGetAttributes(unsigned count, PointerAttribute* names, void** values, Address at) {
  CUDA_DOUBLE_ENTER(init)
  MemoryType type = MemoryType::none;
  int device = -2;
  Span range;
  bool managed = false;
  if (const auto* found = holding(state().ranges, at)) {
    range = {found->first, found->second.size};
    managed = found->second.kind == Kind::managed;
  }
  std::uint64_t buffer_id = 0;
  if (const auto* mapping = holding(state().mappings, at)) {
    buffer_id = mapping->second.buffer_id;
    type = MemoryType::device;
    device = mapping->second.physical->device;
  } else if (const auto* pinned = holding(state().pinned, at)) {
    type = MemoryType::host;
    device = pinned->second.device;
    range = {pinned->first, pinned->second.size};
  }
  for (unsigned i = 0; i < count; ++i) {
    switch (names[i]) {
      case PointerAttribute::memory_type: store(values[i], type); break;
      case PointerAttribute::buffer_id: store(values[i], buffer_id); break;
      case PointerAttribute::is_managed: store(values[i], managed ? 1U : 0U); break;
      case PointerAttribute::device_ordinal: store(values[i], device); break;
      case PointerAttribute::range_start: store(values[i], range.start); break;
      case PointerAttribute::range_size: store(values[i], range.size); break;
      case PointerAttribute::mapped: store(values[i], type != MemoryType::none ? 1U : 0U); break;
      default: abort_with(fmt::format("attribute {} is not modelled", static_cast<int>(names[i])));
    }
  }
  return Result::success;
}

}  // namespace farspan::cuda_double
