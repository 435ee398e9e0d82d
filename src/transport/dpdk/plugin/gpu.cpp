#include "transport/dpdk/plugin/gpu.hpp"

#include <rte_gpudev.h>
#include <rte_mbuf.h>

#include <stdexcept>
#include <utility>

#include "transport/dpdk/plugin/eal.hpp"
#include "transport/dpdk/plugin/pools.hpp"

namespace farspan::transport::dpdk::plugin {
namespace {

static_assert(RTE_GPU_COMM_LIST_READY == PacketList::kReady);
static_assert(RTE_GPU_COMM_LIST_DONE == PacketList::kDone);
static_assert(sizeof(rte_gpu_comm_list_status) == sizeof(std::uint32_t));
static_assert(sizeof(rte_gpu_comm_pkt) == 16 && offsetof(rte_gpu_comm_pkt, size) == 8);

/// The list takes only unchained buffers, and shows all of their bytes.
rte_mbuf* strip_header(rte_mbuf* frame) {
  if (frame->next == nullptr) {
    rte_pktmbuf_adj(frame, kHeaderBytes);
    return frame;
  }
  rte_mbuf* payload = std::exchange(frame->next, nullptr);
  frame->nb_segs = payload->nb_segs = 1;
  payload->pkt_len = payload->data_len;
  rte_pktmbuf_free(frame);
  return payload;
}

class CommList final : public PacketList {
 public:
  CommList(std::int16_t gpu, unsigned items) : items_(rte_gpu_comm_create_list(gpu, items)) {
    if (items_ == nullptr) refuse("make gpudev's communication list", rte_errno);
    // gpudev leaves the first one as its memory was.
    rte_gpu_comm_set_status(items_, RTE_GPU_COMM_LIST_FREE);
  }

  [[nodiscard]] Item item(std::size_t index) const override {
    const rte_gpu_comm_list& own = items_[index];
    return {reinterpret_cast<std::uint32_t*>(own.status_d), &own.num_pkts,
            reinterpret_cast<const std::uint64_t*>(own.pkt_list)};
  }

  void populate(std::size_t index, std::span<void* const> handles) override {
    payloads_.clear();
    for (void* handle : handles) payloads_.push_back(strip_header(static_cast<rte_mbuf*>(handle)));
    rte_wmb();
    // This also flushes the NIC's writes to the GPU.
    const int result =
        rte_gpu_comm_populate_list_pkts(&items_[index], payloads_.data(), payloads_.size());
    if (result < 0) rte_pktmbuf_free_bulk(payloads_.data(), payloads_.size());
    check(result, "hand packets to the GPU");
  }

  [[nodiscard]] bool is_done(std::size_t index) const override {
    rte_gpu_comm_list_status status = RTE_GPU_COMM_LIST_FREE;
    rte_gpu_comm_get_status(&items_[index], &status);
    return status == RTE_GPU_COMM_LIST_DONE;
  }

  /// gpudev frees no buffers, and refuses an item that a failed kernel has left ready.
  void clean_up(std::size_t index) override {
    rte_gpu_comm_list& own = items_[index];
    rte_pktmbuf_free_bulk(own.mbufs, own.num_pkts);
    rte_gpu_comm_set_status(&own, RTE_GPU_COMM_LIST_DONE);
    rte_gpu_comm_cleanup_list(&own);
  }

 private:
  rte_gpu_comm_list* items_;
  std::vector<rte_mbuf*> payloads_;
};

}  // namespace

Gpu::Gpu(const std::string& bus_id) {
  for (std::int16_t id = rte_gpu_find_next(0, RTE_GPU_ID_NONE); id >= 0;
       id = rte_gpu_find_next(static_cast<std::int16_t>(id + 1), RTE_GPU_ID_NONE)) {
    rte_gpu_info info{};
    if (rte_gpu_info_get(id, &info) == 0 && info.name == bus_id) id_ = id;
  }
  if (id_ >= 0) return;
  throw std::runtime_error("gpudev does not know the GPU " + bus_id +
                           "; use a DPDK that was built with its driver gpu/cuda, which those of "
                           "distributions are not, or leave out dpdk-gpu");
}

void* Gpu::allocate(std::size_t size) const {
  void* memory = rte_gpu_mem_alloc(id_, size, kPinBytes);
  if (memory == nullptr) refuse("allocate packets in the GPU's memory", rte_errno);
  return memory;
}

void Gpu::share(void* memory, std::size_t size) const {
  check(rte_gpu_mem_register(id_, size, memory), "let the GPU read the packets");
}

std::unique_ptr<PacketList> Gpu::make_list(unsigned items) const {
  return std::make_unique<CommList>(id_, items);
}

}  // namespace farspan::transport::dpdk::plugin
