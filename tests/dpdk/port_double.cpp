// Preload it to make a port on af_packet behave like the hardware that PORT_DOUBLE names, behind an
// IOMMU of 39 bits and with huge pages. It prints the MTU with which the device would start.

#include <dlfcn.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))
#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

const char* driver() { return std::getenv("PORT_DOUBLE"); }  // NOLINT(concurrency-mt-unsafe)
bool is_mellanox() { return std::string_view(driver()).starts_with("mlx5"); }

unsigned device_mtu = RTE_ETHER_MTU;

}  // namespace

/// DPDK itself must know that there are none.
EXPORTED int rte_eal_has_hugepages() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return std::string_view(caller.dli_fname).ends_with("libfarspan-dpdk.so") ? 1 : 0;
}

EXPORTED int rte_dev_dma_map(rte_device* /*dev*/, void* /*addr*/, std::uint64_t iova,
                             std::size_t len) {
  rte_errno = EINVAL;
  return (iova + len) >> 39U == 0 ? 0 : -1;
}

EXPORTED int rte_eth_dev_info_get(std::uint16_t port_id, rte_eth_dev_info* dev_info) {
  const int result = REAL(rte_eth_dev_info_get)(port_id, dev_info);
  dev_info->driver_name = driver();
  if (!is_mellanox()) dev_info->if_index = 0;
  return result;
}

EXPORTED int rte_eth_dev_configure(std::uint16_t port_id, std::uint16_t nb_rx_queue,
                                   std::uint16_t nb_tx_queue, const rte_eth_conf* eth_conf) {
  rte_eth_conf settings = *eth_conf;
  if (is_mellanox()) device_mtu = settings.rxmode.mtu;
  settings.rxmode.mtu = RTE_ETHER_MTU;
  return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, &settings);
}

EXPORTED int rte_eth_dev_set_mtu(std::uint16_t port_id, std::uint16_t mtu) {
  // This call also links the library whose functions it wraps.
  if (rte_eth_dev_is_valid_port(port_id) == 0) return -ENODEV;
  device_mtu = mtu;
  return 0;
}

EXPORTED int rte_eth_dev_start(std::uint16_t port_id) {
  std::fprintf(stderr, "the device has an MTU of %u\n", device_mtu);
  return REAL(rte_eth_dev_start)(port_id);
}
