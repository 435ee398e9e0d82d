// dma-bufs, the NICs' windows on device memory, and the order of their writes.

#include "cuda_double/rdma.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <map>

#include "cuda_double/bus.hpp"
#include "cuda_double/memory.hpp"
#include "cuda_double/platform.hpp"

namespace farspan::cuda_double {
namespace {

constexpr std::uint64_t kBarUnit = 64 << 10U;
constexpr std::uint64_t kDmaBufMagic = 0x6675'622d'616d'6466;

/// A dma-buf is a file that holds this.
struct DmaBuf {
  std::uint64_t magic = 0;
  Span span;
  std::uint64_t buffer_id = 0;
};

struct Held {
  Span span;
  int device = 0;
  bool freed = false;  // It holds bytes that no address leads to any more.
};

struct Write {
  Span span;
  int device = 0;
  bool finished = false;
};

struct State {
  std::uint64_t next_id = 1;
  std::map<std::uint64_t, Held> windows;
  std::map<std::uint64_t, Write> writes;  // Until they are visible.
};

State& state() { return global<State>(); }

bool can_flush(int device) {
  const int options = attribute_of(device, DeviceAttribute::rdma_flush_options);
  return options > 0 && (options & kFlushOptionHost) != 0;
}

bool needs_flush(int device) {
  return attribute_of(device, DeviceAttribute::rdma_writes_ordering) < kOrderingOwner &&
         can_flush(device);
}

std::uint64_t bar_bytes(Span span) {
  return ((span.start + span.size - 1) / kBarUnit - span.start / kBarUnit + 1) * kBarUnit;
}

Window open_window(Span span, const Exposed& memory, const char* event) {
  std::uint64_t wanted = bar_bytes(span);
  for (const auto& [id, held] : state().windows) {
    if (held.device == memory.device) wanted += bar_bytes(held.span);
  }
  if (wanted > platform().bar1_bytes) return {.error = ENOMEM};
  const std::uint64_t id = state().next_id++;
  state().windows[id] = {span, memory.device};
  platform().events.emplace_back(event);
  return {.id = id, .bytes = memory.bytes};
}

class DeviceBus final : public Bus {
 public:
  std::optional<Window> open_dma_buf(int fd, std::uint64_t offset, std::size_t size) override {
    DmaBuf file;
    if (pread(fd, &file, sizeof file, 0) != sizeof file || file.magic != kDmaBufMagic) {
      return std::nullopt;
    }
    const Lock lock = lock_for("ibv_reg_dmabuf_mr");
    if (!platform().nic_takes_dma_buf) return Window{.error = EOPNOTSUPP};
    if (size == 0 || offset > file.span.size || size > file.span.size - offset) {
      return Window{.error = EINVAL};
    }
    auto memory = expose(file.span);
    require(memory && memory->buffer_id == file.buffer_id, "the dma-buf's memory has been freed");
    memory->bytes += offset;
    return open_window({file.span.start + offset, size}, *memory, "register dma-buf");
  }

  std::optional<Window> open_address(const void* start, std::size_t size) override {
    if (is_forked_child()) return std::nullopt;  // It may still register host memory.
    const Lock lock = lock_for("ibv_reg_mr");
    const Span span{address(start), size};
    if (!is_device_address(span.start)) return std::nullopt;
    const auto memory = platform().peermem ? expose(span) : std::nullopt;
    return memory ? open_window(span, *memory, "register peermem") : Window{.error = EFAULT};
  }

  void close(std::uint64_t window) override {
    const Lock lock = lock_for("ibv_dereg_mr");
    require(state().windows.erase(window) == 1, "that is not a registration");
    platform().events.emplace_back("deregister");
  }

  std::uint64_t start_write(std::uint64_t window, std::uint64_t offset, std::size_t size) override {
    const Lock lock = lock_for("ibv_post_send");
    const std::uint64_t ticket = state().next_id++;
    const auto found = state().windows.find(window);
    if (found != state().windows.end() && !found->second.freed) {
      const Held& held = found->second;
      state().writes[ticket] = {{held.span.start + offset, size}, held.device};
    }
    return ticket;
  }

  void finish_write(std::uint64_t ticket) override {
    const Lock lock = lock_for("ibv_poll_cq");
    const auto found = state().writes.find(ticket);
    if (found == state().writes.end()) return;
    found->second.finished = true;
    if (!needs_flush(found->second.device)) state().writes.erase(found);
  }
};

}  // namespace

void withdraw_from_nics(Span span) {
  for (auto& [id, held] : state().windows) {
    if (held.freed || !meet(held.span, span)) continue;
    require(platform().frees_registered, "the memory at {:#x} is still registered with a NIC",
            held.span.start);
    held.freed = true;
  }
  std::erase_if(state().writes, [&](const auto& entry) { return meet(entry.second.span, span); });
  platform().events.emplace_back("free");
}

void require_landed(Span span) {
  for (const auto& [ticket, write] : state().writes) {
    require(!meet(write.span, span), "the checksum kernel reads a NIC's write at {:#x} {}",
            write.span.start,
            write.finished ? "that has not been flushed" : "whose completion has not been seen");
  }
}

std::uint64_t total_registered() {
  std::uint64_t total = 0;
  for (const auto& [id, held] : state().windows) total += held.span.size;
  return total;
}

extern "C" __attribute__((visibility("default"))) Bus* cuda_double_bus() {
  return &global<DeviceBus>();
}

Result cuMemGetHandleForAddressRange(void* handle, Address start, std::size_t size,
                                     RangeHandle type, unsigned long long flags) {
  CUDA_DOUBLE_ENTER(context)
  require(start % page_size() == 0 && size % page_size() == 0,
          "a dma-buf must be made of whole host pages");
  if (!offers(current_device(), DeviceAttribute::dma_buf_supported)) return Result::not_supported;
  if (type != RangeHandle::dma_buf || flags != 0) return Result::invalid_value;
  const auto memory = expose({start, size});
  if (!memory) return Result::invalid_value;
  require(memory->device == current_device(), "{:#x} is memory of another device", start);
  const DmaBuf file{kDmaBufMagic, {start, size}, memory->buffer_id};
  const int fd = memfd_create("dma-buf", 0);
  if (fd < 0) return Result::operating_system;
  require(write(fd, &file, sizeof file) == sizeof file, "the host has no memory for the double");
  *static_cast<int*>(handle) = fd;
  platform().events.emplace_back("export");
  return Result::success;
}

Result cuFlushGPUDirectRDMAWrites(FlushTarget target, FlushScope scope) {
  CUDA_DOUBLE_ENTER(context)
  if (target != FlushTarget::current_context || scope < FlushScope::owner) {
    return Result::invalid_value;
  }
  if (!can_flush(current_device())) return Result::not_supported;
  std::erase_if(state().writes, [](const auto& entry) {
    return entry.second.finished && entry.second.device == current_device();
  });
  platform().events.emplace_back("flush");
  return Result::success;
}

}  // namespace farspan::cuda_double
