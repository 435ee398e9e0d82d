// A store's values reach and leave device memory.

#include "gpu/fixture.hpp"

namespace farspan::test {
namespace {

using GpuStore = GpuPoolTest;

TEST_P(GpuStore, ValuesGoFromAndToPiecesOfDeviceMemoryAndNothingAroundThemChanges) {
  connect_with({.staging = 4_MiB});
  Store store = pool->store("kv");
  for (const std::size_t size : {3UL, 8_KiB, 16_KiB + 1, 6_MiB + 7}) {
    const std::string key = std::to_string(size);
    const Bytes value = random_bytes(size, size);
    const DeviceBytes source(value);
    const std::size_t half = size / 2;
    const PutItem item{key, {{source.data(), half}, {source.data() + half, size - half}}};
    ASSERT_EQ(store.put({&item, 1}, on_gpu()).leading_hits(), 1U);
    Bytes on_host(size);
    ASSERT_TRUE(store.get(key, on_host));
    EXPECT_TRUE(same_bytes(on_host, value));

    Bytes expected = filled(2 * size + 30, 0xEE);
    const DeviceBytes target(expected);
    const std::vector<GetItem> gets{{key, {{target.data() + 5, 1}, {target.data() + 11, size - 1}}},
                                    {key, {}, {{half, {target.data() + size + 20, size - half}}}}};
    ASSERT_EQ(store.get(gets, on_gpu()).leading_hits(), 2U);
    put(expected, 5, {value.data(), 1});
    put(expected, 11, {&value[1], size - 1});
    put(expected, size + 20, {&value[half], size - half});
    EXPECT_TRUE(same_bytes(target.contents(), expected)) << size;
  }
}

TEST_P(GpuStore, ABatchWaitsForItsQueueAndAHostBufferFailsItsKeyAlone) {
  Store store = pool->store("kv");
  const DeviceBytes buffer(filled(1_MiB, 1));
  Bytes on_host(1_MiB);
  Gate gate(queue());
  queue_fill(queue(), buffer.data(), 2, 1_MiB);
  const std::vector<PutItem> items{{"host", {on_host}}, {"gpu", {buffer}}};
  const Batch batch = store.put(items, on_gpu());
  const Batch late = store.put(items, on_gpu(50ms));
  EXPECT_EQ(late.wait()[1].error.value().code(), ErrorCode::timed_out);
  EXPECT_FALSE(batch.ready());
  gate.open();
  EXPECT_EQ(batch.wait()[0].error.value().code(), ErrorCode::invalid_argument);
  ASSERT_TRUE(store.get("gpu", on_host));
  EXPECT_TRUE(same_bytes(on_host, filled(1_MiB, 2)));
}

RUN_ON_EVERY_TRANSPORT(GpuStore);

}  // namespace
}  // namespace farspan::test
