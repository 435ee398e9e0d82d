// Stands in for the kernel's plumbing between a GPU and a NIC, on top of the real libibverbs. Link
// or preload it. It registers the bytes behind the double's device memory under their device
// address, and tells the double of every RDMA READ into them. Host memory passes through.
//
// It models reliable connections that post with ibv_post_send and poll with ibv_poll_cq, and on
// which the signalled requests that are outstanding differ in their wr_id.

#include "cuda_double/nic.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "cuda_double/bus.hpp"

namespace farspan::cuda_double {
namespace {

void* real_symbol(const char* symbol) {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  void* found = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (found == nullptr) {
    std::fprintf(stderr, "NIC double: libibverbs.so.1 is missing, or lacks %s\n", symbol);
    std::abort();
  }
  return found;
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

/// Null unless the program has loaded the double of the driver, and so may have its memory.
Bus* find_bus() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  void* entry = library != nullptr ? dlsym(library, "cuda_double_bus") : nullptr;
  return entry != nullptr ? reinterpret_cast<Bus* (*)()>(entry)() : nullptr;
}

/// A registration of device memory.
struct Region {
  std::uint64_t window = 0;
  std::uint64_t iova = 0;
  void* bytes = nullptr;
};

/// A request that has been posted, and whose end the program has not seen.
struct Request {
  std::uint64_t id = 0;
  bool signalled = false;
  std::vector<std::uint64_t> tickets{};
};

using RegionKey = std::pair<const ibv_pd*, std::uint32_t>;  // With the local key.
using QueueKey = std::pair<const ibv_cq*, std::uint32_t>;   // With the queue pair's number.

struct Nic {
  std::mutex mutex;    // Guards the rest. It is taken before the lock of the driver's double.
  Bus* bus = nullptr;  // Set with the first region.
  std::map<const ibv_context*, ibv_context_ops> real_ops;
  std::map<RegionKey, Region> regions;
  std::map<QueueKey, std::deque<Request>> queues;
  bool is_intel = false;
  unsigned reads_until_spoilt = 0;
};

Nic& nic() {
  static auto& state = *new Nic;  // Never destroyed, since the program's threads may outlive it.
  return state;
}

/// `shown` is the address that the real thing would report.
ibv_mr* register_window(Bus& bus, const Window& window, ibv_pd* pd, void* shown, std::size_t size,
                        std::uint64_t iova, unsigned access) {
  if (window.error != 0) {
    errno = window.error;
    return nullptr;
  }
  // Otherwise a read-only registration could pin the zero page, and miss what is written later.
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(window.bytes) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(window.bytes) - lead, lead + size, MADV_POPULATE_WRITE);
  ibv_mr* region = REAL(ibv_reg_mr_iova2)(pd, window.bytes, size, iova, access);
  if (region == nullptr) {
    const int error = errno;
    bus.close(window.id);
    errno = error;
    return nullptr;
  }
  region->addr = shown;
  const std::lock_guard lock(nic().mutex);
  nic().bus = &bus;
  nic().regions[{pd, region->lkey}] = {window.id, iova, window.bytes};
  return region;
}

// The next three need the mutex.

Request start(const ibv_qp& pair, const ibv_send_wr& work) {
  Request request{work.wr_id, (work.send_flags & IBV_SEND_SIGNALED) != 0};
  if (work.opcode != IBV_WR_RDMA_READ) return request;
  for (const ibv_sge& piece : std::span(work.sg_list, work.num_sge)) {
    const auto found = nic().regions.find({pair.pd, piece.lkey});
    if (found == nic().regions.end() || piece.length == 0) continue;
    const Region& region = found->second;
    request.tickets.push_back(
        nic().bus->start_write(region.window, piece.addr - region.iova, piece.length));
  }
  return request;
}

void finish_first(std::deque<Request>& queue, std::size_t count) {
  for (; count > 0; --count, queue.pop_front()) {
    for (const std::uint64_t ticket : queue.front().tickets) nic().bus->finish_write(ticket);
  }
}

/// A completion stands for all earlier requests too. One that fails need not have been signalled.
void complete(const ibv_cq* cq, ibv_wc& completion) {
  const bool failed = completion.status != IBV_WC_SUCCESS;
  if (!failed && (completion.opcode & IBV_WC_RECV) != 0) return;
  const auto found = nic().queues.find({cq, completion.qp_num});
  if (found == nic().queues.end()) return;
  auto& queue = found->second;
  const auto last = std::find_if(queue.begin(), queue.end(), [&](const Request& request) {
    return request.id == completion.wr_id && (request.signalled || failed);
  });
  if (last == queue.end()) return;
  if (failed && nic().is_intel) completion.wr_id = queue.front().id;
  finish_first(queue, last - queue.begin() + 1);
}

void abandon(QueueKey key) {
  const std::lock_guard lock(nic().mutex);
  auto entry = nic().queues.extract(key);
  if (entry) finish_first(entry.mapped(), entry.mapped().size());
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  // Held throughout, so that no other thread sees a completion before its request is noted.
  const std::lock_guard lock(nic().mutex);
  for (ibv_send_wr* work = first; work != nullptr; work = work->next) {
    const bool counts = work->opcode == IBV_WR_RDMA_READ && work->num_sge != 0 &&
                        work->sg_list->length != 0 && nic().reads_until_spoilt != 0;
    if (counts && --nic().reads_until_spoilt == 0) work->wr.rdma.rkey = ~work->wr.rdma.rkey;
  }
  const int error = nic().real_ops.at(pair->context).post_send(pair, first, refused);
  const ibv_send_wr* end = error != 0 ? *refused : nullptr;
  auto& queue = nic().queues[{pair->send_cq, pair->qp_num}];
  for (const ibv_send_wr* work = first; work != end; work = work->next) {
    queue.push_back(start(*pair, *work));
  }
  return error;
}

int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions) {
  const std::lock_guard lock(nic().mutex);
  const int count = nic().real_ops.at(cq->context).poll_cq(cq, capacity, completions);
  for (int i = 0; i < count; ++i) complete(cq, completions[i]);
  return count;
}

}  // namespace

void set_intel_nic(bool is_intel) {
  const std::lock_guard lock(nic().mutex);
  nic().is_intel = is_intel;
}

void spoil_read(unsigned nth) {
  const std::lock_guard lock(nic().mutex);
  nic().reads_until_spoilt = nth;
}

#define NIC_DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))

NIC_DOUBLE_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const int error = REAL(ibv_query_device)(context, device_attr);
  const std::lock_guard lock(nic().mutex);
  if (nic().is_intel) device_attr->vendor_id = 0x8086;
  return error;
}

NIC_DOUBLE_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = REAL(ibv_open_device)(device);
  if (context == nullptr) return nullptr;
  const std::lock_guard lock(nic().mutex);
  nic().real_ops[context] = context->ops;
  context->ops.post_send = post_send;
  context->ops.poll_cq = poll_cq;
  return context;
}

NIC_DOUBLE_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length,
                                           std::uint64_t iova, unsigned access) {
  Bus* bus = find_bus();
  const auto window = bus != nullptr ? bus->open_address(addr, length) : std::nullopt;
  if (!window) return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
  return register_window(*bus, *window, pd, addr, length, iova, access);
}

NIC_DOUBLE_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length,
                                            std::uint64_t iova, int fd, int access) {
  Bus* bus = find_bus();
  const auto window = bus != nullptr ? bus->open_dma_buf(fd, offset, length) : std::nullopt;
  if (!window) return REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
  return register_window(*bus, *window, pd, reinterpret_cast<void*>(offset), length, iova, access);
}

NIC_DOUBLE_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  const auto deregister = REAL(ibv_dereg_mr);
  std::unique_lock lock(nic().mutex);
  const auto found = nic().regions.find({mr->pd, mr->lkey});
  if (found == nic().regions.end()) {
    lock.unlock();
    return deregister(mr);
  }
  mr->addr = found->second.bytes;  // The library may undo its protection against forks there.
  if (const int error = deregister(mr); error != 0) return error;
  nic().bus->close(found->second.window);
  nic().regions.erase(found);
  return 0;
}

NIC_DOUBLE_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const int error = REAL(ibv_modify_qp)(qp, attr, attr_mask);
  // A reset drops the requests. In the error state each still gets its completion.
  if (error == 0 && (attr_mask & IBV_QP_STATE) != 0 && attr->qp_state == IBV_QPS_RESET) {
    abandon({qp->send_cq, qp->qp_num});
  }
  return error;
}

NIC_DOUBLE_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  const QueueKey key{qp->send_cq, qp->qp_num};
  const int error = REAL(ibv_destroy_qp)(qp);
  if (error == 0) abandon(key);
  return error;
}

}  // namespace farspan::cuda_double
