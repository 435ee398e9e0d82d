#include "gpu/fixture.hpp"
#include "support/etcd.hpp"
#include "trace/events.hpp"

namespace farspan::test {
namespace {

class TracedGpu : public GpuPoolTest {};

TEST_P(TracedGpu, CopiesToAndFromTheDeviceAreSpans) {
  const TemporaryFolder folder;
  connect_with({.trace = folder / "run.json"});
  {
    Stream stream = region->stream(
        {.device = "cuda:0", .budget = 4_MiB, .queue = queue(), .mode = Mode::write});
    while (stream.next()) {
    }
    stream.close();
  }
  EXPECT_TRUE(stored() == original());
  region.reset();
  pool.reset();
  const Events events(folder / "run.json");
  EXPECT_EQ(events.bytes("copy to the device"), kRegionBytes);
  EXPECT_EQ(events.bytes("copy from the device"), kRegionBytes);
  EXPECT_EQ(events.totals("copies")["bytes"], 2 * kRegionBytes);
}

INSTANTIATE_TEST_SUITE_P(, TracedGpu, ::testing::Values("tcp"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace farspan::test
