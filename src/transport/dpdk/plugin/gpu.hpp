#pragma once

#include "transport/dpdk/nic.hpp"

namespace farspan::transport::dpdk::plugin {

/// A GPU as gpudev has it. What it gives is kept for as long as the process lives.
class Gpu {
 public:
  /// Throws, with the fix, if gpudev does not know it.
  explicit Gpu(const std::string& bus_id);

  [[nodiscard]] void* allocate(std::size_t size) const;
  /// Lets kernels read host memory, at the same addresses.
  void share(void* memory, std::size_t size) const;
  [[nodiscard]] std::unique_ptr<PacketList> make_list(unsigned items) const;

 private:
  std::int16_t id_ = -1;
};

}  // namespace farspan::transport::dpdk::plugin
