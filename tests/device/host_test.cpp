#include "cuda_double/gpu_support.hpp"
#include "support/cluster.hpp"
#include "support/expect_error.hpp"

namespace farspan::test {
namespace {

TEST(HostBackend, CopiesHaveFinishedAtTheirMark) {
  device::Backend& host = device::backend("host");
  const Bytes bytes = random_bytes(5001, 1);
  const auto frames = host.allocate(bytes.size());
  EXPECT_EQ(cuda::address(frames->data()) % 256, 0U);
  const auto copier = host.make_copier(device::Direction::to_device);
  EXPECT_EQ(copier->reached(), 0U);
  copier->copy(frames->data(), bytes.data(), bytes.size());
  EXPECT_EQ(copier->mark(), 1U);
  EXPECT_EQ(copier->reached(), 1U);
  EXPECT_TRUE(same_bytes({frames->data(), bytes.size()}, bytes));
  EXPECT_EQ(host.record(nullptr), nullptr);
}

TEST(HostBackend, RefusesTheImpossible) {
  device::Backend& host = device::backend("host");
  EXPECT_ERROR(no_space, "cannot map", host.allocate(SIZE_MAX));
  EXPECT_ERROR(invalid_argument, "null", host.check({nullptr, 1}));
  EXPECT_EQ(host.check({}).size(), 0U);
}

TEST(HostBackend, HasNothingForDirectTransfers) {
  device::Backend& host = device::backend("host");
  Bytes bytes(4096);
  EXPECT_EQ(host.bus_id(), "");
  EXPECT_EQ(host.allocation_id(bytes.data()), 0U);
  EXPECT_NO_THROW(host.flush_remote_writes());
  EXPECT_ERROR(unsupported, "no checksum kernel", host.check_can_sum());
  EXPECT_ERROR(unsupported, "no checksum kernel", host.make_summer());
  EXPECT_ERROR(unsupported, "needs no exposing", host.expose(bytes));
  EXPECT_ERROR(unsupported, "needs no pinning", host.pin_read_only(bytes));
}

}  // namespace
}  // namespace farspan::test
