#pragma once

#include <rte_ethdev.h>

#include <memory>

namespace farspan::transport::dpdk::plugin {

struct FreePool {
  void operator()(rte_mempool* pool) const { rte_mempool_free(pool); }
};
using Pool = std::unique_ptr<rte_mempool, FreePool>;

/// GPUs pin their memory in pages of this size.
inline constexpr std::size_t kPinBytes = 64 << 10U;

/// The size of a buffer for frames of this MTU.
[[nodiscard]] std::uint16_t buffer_bytes(std::uint16_t mtu);
/// The memory that so many take.
[[nodiscard]] std::size_t area_bytes(unsigned count, std::uint16_t size);

/// Buffers in DPDK's own memory.
[[nodiscard]] Pool make_pool(std::uint16_t port, unsigned count, std::uint16_t size);
/// Buffers in an `area` of host or GPU memory, which is mapped for the port and stays so.
[[nodiscard]] Pool make_external_pool(std::uint16_t port, void* area, unsigned count,
                                      std::uint16_t size, std::size_t page_bytes);

}  // namespace farspan::transport::dpdk::plugin
