#include "transport/dpdk/plugin/pools.hpp"

#include <rte_mbuf_pool_ops.h>

#include <string>
#include <string_view>

#include "transport/dpdk/nic.hpp"
#include "transport/dpdk/plugin/eal.hpp"

namespace farspan::transport::dpdk::plugin {
namespace {

/// Our threads are not DPDK's and so have no caches of buffers. A stack at least hands out those
/// that are still in the processor's.
void prefer_stacks() {
  if (rte_mbuf_user_mempool_ops() != nullptr) return;
  for (std::uint32_t i = 0; i < rte_mempool_ops_table.num_ops; ++i) {
    if (std::string_view(rte_mempool_ops_table.ops[i].name) == "stack")
      rte_mbuf_set_user_mempool_ops("stack");
  }
}

std::string next_pool_name() {
  static unsigned pools = 0;
  prefer_stacks();
  return "farspan" + std::to_string(pools++);
}

Pool checked(rte_mempool* pool) {
  if (pool == nullptr) refuse("make a pool of packets", rte_errno);
  return Pool(pool);
}

}  // namespace

std::uint16_t buffer_bytes(std::uint16_t mtu) { return RTE_PKTMBUF_HEADROOM + frame_room(mtu); }

std::size_t area_bytes(unsigned count, std::uint16_t size) {
  return RTE_ALIGN_CEIL(std::size_t{count} * size, kPinBytes);
}

Pool make_pool(std::uint16_t port, unsigned count, std::uint16_t size) {
  return checked(rte_pktmbuf_pool_create(next_pool_name().c_str(), count, 0, 0, size,
                                         rte_eth_dev_socket_id(port)));
}

Pool make_external_pool(std::uint16_t port, void* area, unsigned count, std::uint16_t size,
                        std::size_t page_bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(area);
  const rte_pktmbuf_extmem memory{area, address, area_bytes(count, size), size};
  if (rte_extmem_register(area, memory.buf_len, nullptr, 0, page_bytes) != 0)
    refuse("register the packets' memory", rte_errno);
  rte_eth_dev_info info{};
  check(rte_eth_dev_info_get(port, &info), "ask about the port");
  // A port in software needs no mapping, and offers none.
  if (rte_dev_dma_map(info.device, area, address, memory.buf_len) != 0 && rte_errno != ENOTSUP)
    refuse("let the port reach the packets' memory", rte_errno);
  return checked(rte_pktmbuf_pool_create_extbuf(next_pool_name().c_str(), count, 0, 0, size,
                                                rte_eth_dev_socket_id(port), &memory, 1));
}

}  // namespace farspan::transport::dpdk::plugin
