#pragma once

#include <optional>
#include <string>

#include "base/units.hpp"
#include "cuda_double/gpu_support.hpp"
#include "farspan/farspan.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {

/// A pool reached by a transport or "embedded", a region of known bytes in it, and a CUDA
/// stream that stands for the caller's.
class GpuPoolTest : public GpuTest, public ::testing::WithParamInterface<std::string> {
 protected:
  static constexpr std::size_t kRegionBytes = 8_MiB + 1234;

  void SetUp() override;
  void TearDown() override;

  /// Connects afresh, and makes a new region.
  void connect_with(ConnectOptions options);

  [[nodiscard]] Queue queue() const { return queue_->get(); }
  void finish_queue() const { queue_->synchronize(); }
  [[nodiscard]] TransferOptions on_gpu(Deadline deadline = {}) const {
    return {.device = "cuda:0", .queue = queue(), .deadline = deadline};
  }

  /// What the region was given at the start.
  static Bytes original(std::size_t offset = 0, std::size_t size = kRegionBytes);
  /// What it holds now, read through the host.
  [[nodiscard]] Bytes stored(std::size_t offset = 0, std::size_t size = kRegionBytes) const;

  /// Whether the transfer is still unfinished after ample time for it.
  static bool is_held_up(const Transfer& transfer) { return !transfer.wait_for(100ms); }

  std::optional<Cluster> cluster;  // Two nodes, unless the pool is embedded.
  std::optional<Pool> pool;
  std::optional<Region> region;

 private:
  std::optional<cuda::OwnedStream> queue_;
};

inline void put(Bytes& bytes, std::size_t offset, ConstBuffer part) {
  std::copy_n(part.data(), part.size(), bytes.data() + offset);
}

/// Unless the test runs where another transport has been laid for it.
inline std::vector<std::string> or_laid(const std::vector<std::string>& transports) {
  if (is_on_dpdk()) return {"dpdk"};
  return node_rdma_devices() ? std::vector<std::string>{"rdma"} : transports;
}

#define RUN_ON(suite, ...)                                                       \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(or_laid({__VA_ARGS__})), \
                           [](const auto& each) { return each.param; })
#define RUN_ON_EVERY_TRANSPORT(suite) RUN_ON(suite, "tcp", "shm", "embedded")

}  // namespace farspan::test
