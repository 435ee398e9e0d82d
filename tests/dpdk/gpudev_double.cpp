// Preload it to give the real gpudev a driver for the CUDA double's first GPU. With
// NIC_DOUBLE_SPLITS set, the port also splits frames as a NIC would: it gets a second queue, to
// which a flow rule steers, and whose payloads land in device memory that the host cannot touch.
//
// DPDK installs no header for drivers, so the layouts here are those of release 22.11.

#include <dlfcn.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_gpudev.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <string>
#include <utility>

#include "cuda_double/bus.hpp"

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))
#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

struct DriverGpu {
  void* device;
  void* shared;
  void* info_get;
  void* close;
  int (*allocate)(DriverGpu*, std::size_t size, unsigned alignment, void** memory);
  void* free;
  int (*share)(DriverGpu*, std::size_t size, void* memory);
  std::array<void*, 3> unshare_and_mapping;
  int (*write_barrier)(DriverGpu*);
};

extern "C" DriverGpu* rte_gpu_allocate(const char* name);
extern "C" void rte_gpu_complete_new(DriverGpu* gpu);

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "gpudev double: %s\n", rule);
  std::abort();
}

template <class Result, class... Arguments>
Result call_driver(const char* symbol, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol);
  require(function != nullptr, "the driver's double has not been loaded");
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

int allocate_on_gpu(DriverGpu* /*gpu*/, std::size_t size, unsigned alignment, void** memory) {
  void* context = nullptr;
  std::uintptr_t address = 0;
  call_driver<int>("cuDevicePrimaryCtxRetain", &context, 0);
  call_driver<int>("cuCtxPushCurrent_v2", context);
  const int result = call_driver<int>("cuMemAlloc_v2", &address, size + alignment);
  call_driver<int>("cuCtxPopCurrent_v2", &context);
  *memory = reinterpret_cast<void*>(alignment == 0 ? address : RTE_ALIGN_CEIL(address, alignment));
  return result == 0 ? 0 : -ENOMEM;
}

/// The port, as far as it differs from the real one.
struct SplittingNic {
  const bool is_on = std::getenv("NIC_DOUBLE_SPLITS") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  std::array<rte_eth_rxseg_split, 2> segments{};
  /// From a device address to where the host can write it.
  std::ptrdiff_t backing = 0;
  rte_be16_t steered_port = 0;
  eth_rx_burst_t receive = nullptr;
  void* real_queue = nullptr;
  std::array<std::deque<rte_mbuf*>, 2> queues;
  std::array<void*, 2> queue_data{queues.data(), queues.data() + 1};
};
SplittingNic& nic = *new SplittingNic;

void steer(rte_mbuf* frame) {
  constexpr std::size_t kUdpPortAt = sizeof(rte_ether_hdr) + sizeof(rte_ipv4_hdr) + 2;
  const std::size_t split_at = nic.segments[0].length;
  if (frame->data_len <= split_at ||
      *rte_pktmbuf_mtod_offset(frame, rte_be16_t*, kUdpPortAt) != nic.steered_port)
    return nic.queues[0].push_back(frame);
  rte_mbuf* header = rte_pktmbuf_alloc(nic.segments[0].mp);
  rte_mbuf* payload = rte_pktmbuf_alloc(nic.segments[1].mp);
  require(header != nullptr && payload != nullptr, "the packets of the split queue are used up");
  const char* bytes = rte_pktmbuf_mtod(frame, char*);
  const std::size_t rest = frame->data_len - split_at;
  std::memcpy(rte_pktmbuf_append(header, split_at), bytes, split_at);
  std::memcpy(rte_pktmbuf_append(payload, rest) + nic.backing, bytes + split_at, rest);
  rte_pktmbuf_chain(header, payload);
  rte_pktmbuf_free(frame);
  nic.queues[1].push_back(header);
}

std::uint16_t receive_split(void* queue, rte_mbuf** frames, std::uint16_t most) {
  for (std::uint16_t i = 0, count = nic.receive(nic.real_queue, frames, most); i < count; ++i)
    steer(frames[i]);
  auto& waiting = *static_cast<std::deque<rte_mbuf*>*>(queue);
  std::uint16_t count = 0;
  for (; count < most && !waiting.empty(); waiting.pop_front()) frames[count++] = waiting.front();
  return count;
}

bool has_gpu = false;

}  // namespace

/// Takes the GPU out of the arguments, so that DPDK probes no real device.
EXPORTED int rte_eal_init(int argc, char** argv) {
  static std::string no_pci = "--no-pci";
  std::string gpu;
  for (char*& word : std::span(argv, argc)) {
    if (!std::string_view(word).starts_with("--allow=")) continue;
    gpu = word + std::strlen("--allow=");
    word = no_pci.data();
  }
  const int result = REAL(rte_eal_init)(argc, argv);
  if (result < 0 || gpu.empty()) return result;
  DriverGpu* driver = rte_gpu_allocate(gpu.c_str());
  require(driver != nullptr, "gpudev refuses the driver");
  driver->allocate = allocate_on_gpu;
  driver->share = [](DriverGpu* /*gpu*/, std::size_t /*size*/, void* /*memory*/) { return 0; };
  driver->write_barrier = [](DriverGpu* /*gpu*/) { return 0; };
  rte_gpu_complete_new(driver);
  has_gpu = true;
  return result;
}

EXPORTED int rte_eth_dev_info_get(std::uint16_t port_id, rte_eth_dev_info* dev_info) {
  const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);
  if (has_gpu && nic.is_on)
    dev_info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
  return result;
}

EXPORTED int rte_eth_dev_configure(std::uint16_t port_id, std::uint16_t /*nb_rx_queue*/,
                                   std::uint16_t nb_tx_queue, const rte_eth_conf* eth_conf) {
  return REAL(rte_eth_dev_configure)(port_id, 1, nb_tx_queue, eth_conf);
}

EXPORTED int rte_eth_rx_queue_setup(std::uint16_t port_id, std::uint16_t rx_queue_id,
                                    std::uint16_t nb_rx_desc, unsigned socket_id,
                                    const rte_eth_rxconf* rx_conf, rte_mempool* mb_pool) {
  if (rx_queue_id == 0)
    return REAL(rte_eth_rx_queue_setup)(port_id, 0, nb_rx_desc, socket_id, rx_conf, mb_pool);
  require(mb_pool == nullptr && rx_conf->rx_nseg == 2 &&
              (rx_conf->offloads & RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT) != 0,
          "a queue that splits has segments and the offload, and no pool");
  nic.segments = {rx_conf->rx_seg[0].split, rx_conf->rx_seg[1].split};
  rte_mbuf* sample = rte_pktmbuf_alloc(nic.segments[1].mp);
  const auto window = call_driver<farspan::cuda_double::Bus*>("cuda_double_bus")
                          ->open_address(sample->buf_addr, sample->buf_len);
  require(window && window->error == 0, "the payloads' pool is not device memory for a NIC");
  nic.backing = static_cast<char*>(window->bytes) - static_cast<char*>(sample->buf_addr);
  rte_pktmbuf_free(sample);
  return 0;
}

EXPORTED rte_flow* rte_flow_create(std::uint16_t port_id, const rte_flow_attr* attr,
                                   const rte_flow_item* pattern, const rte_flow_action* actions,
                                   rte_flow_error* /*error*/) {
  require(attr->ingress == 1 && pattern[2].type == RTE_FLOW_ITEM_TYPE_UDP &&
              actions->type == RTE_FLOW_ACTION_TYPE_QUEUE &&
              static_cast<const rte_flow_action_queue*>(actions->conf)->index == 1,
          "the only rule that is modelled steers a UDP port to the second queue");
  nic.steered_port = static_cast<const rte_flow_item_udp*>(pattern[2].spec)->hdr.dst_port;
  auto& path = rte_eth_fp_ops[port_id];
  nic.real_queue = path.rxq.data[0];
  nic.receive = std::exchange(path.rx_pkt_burst, receive_split);
  path.rxq.data = nic.queue_data.data();
  return reinterpret_cast<rte_flow*>(&nic);
}
