#include "cuda_double/platform.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace farspan::cuda_double {

Platform::Platform()
    : peermem(setting("CUDA_DOUBLE_PEERMEM", 0) != 0),
      nic_takes_dma_buf(setting("CUDA_DOUBLE_NIC_DMA_BUF", 1) != 0),
      bar1_bytes(setting("CUDA_DOUBLE_BAR1", UINT64_MAX)),
      sums_before_corruption(
          static_cast<std::int64_t>(setting("CUDA_DOUBLE_CORRUPT_SUM", UINT64_MAX))) {
  const char* list = std::getenv("CUDA_DOUBLE_ATTRIBUTES");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream entries(list != nullptr ? list : "");
  for (std::string entry; std::getline(entries, entry, ',');) {
    std::istringstream fields(entry);
    int device = 0;
    int attribute = 0;
    int value = 0;
    char colon = 0;
    char equals = 0;
    fields >> device >> colon >> attribute >> equals >> value;
    require(!fields.fail() && fields.eof() && colon == ':' && equals == '=',
            "CUDA_DOUBLE_ATTRIBUTES must look like 0:124=0,1:116=0");
    attributes[{device, DeviceAttribute{attribute}}] = value;
  }
}

bool can_access_peer(int device, int peer) {
  const auto found = platform().peer_access.find(std::minmax(device, peer));
  return device != peer && (found == platform().peer_access.end() || found->second);
}

int attribute_of(int device, DeviceAttribute attribute) {
  const auto found = platform().attributes.find({device, attribute});
  if (found != platform().attributes.end()) return found->second;
  switch (attribute) {
    case DeviceAttribute::multiprocessor_count: return 4;
    // Where tests/guest has a device on NUMA node 0, and one on node 1.
    case DeviceAttribute::pci_bus: return device < 2 ? 0x43 + 0x40 * device : 0xC0 + device;
    case DeviceAttribute::pci_device:
    case DeviceAttribute::pci_domain: return 0;
    case DeviceAttribute::compute_capability_major: return 9;
    case DeviceAttribute::compute_capability_minor: return 0;
    case DeviceAttribute::concurrent_managed_access:
    case DeviceAttribute::virtual_memory_supported:
    case DeviceAttribute::rdma_supported: return 1;
    case DeviceAttribute::rdma_with_virtual_memory_supported:
    case DeviceAttribute::read_only_host_register_supported:
    case DeviceAttribute::dma_buf_supported: return device != 1 ? 1 : 0;
    case DeviceAttribute::rdma_flush_options: return kFlushOptionHost;
    case DeviceAttribute::rdma_writes_ordering: return device != 1 ? 0 : kOrderingOwner;
  }
  abort_with(fmt::format("attribute {} is not modelled", static_cast<int>(attribute)));
}

}  // namespace farspan::cuda_double
