// Encrypted bytes reach and leave device memory.

#include <gmock/gmock.h>

#include "gpu/fixture.hpp"

namespace farspan::test {
namespace {

using EncryptedOnGpu = GpuPoolTest;

TEST_P(EncryptedOnGpu, ARegionGoesThroughStagingAndSaysWhy) {
  const EncryptionKey key(random_bytes(32, 1));
  Region secret = pool->create_scratch(3_MiB, {.key = key});
  const Bytes data = original(0, 2_MiB + 77);
  const DeviceBytes source(data);
  const DeviceBytes target(filled(data.size(), 0xEE));
  const Registration from = pool->register_buffer({source.data(), data.size()}, "cuda:0");
  const Registration to = pool->register_buffer({target.data(), data.size()}, "cuda:0");
  for (const std::uint64_t offset : {0, 1001}) {
    secret.write(offset, {source.data(), data.size()}, on_gpu()).wait();
    Bytes on_host(data.size());
    secret.read(offset, on_host).wait();
    EXPECT_TRUE(same_bytes(on_host, data));
    secret.read(offset, {target.data(), data.size()}, on_gpu()).wait();
    EXPECT_TRUE(same_bytes(target.contents(), data));
  }
  EXPECT_TRUE(same_bytes(source.contents(), data));
  const Route route = pool->routes().at(0);
  EXPECT_EQ(route.bytes_direct, 0U);
  ASSERT_EQ(route.detours.size(), 1U);
  EXPECT_THAT(route.detours[0].reason, ::testing::HasSubstr("encrypted"));
}

TEST_P(EncryptedOnGpu, ValuesGoFromAndToDeviceMemory) {
  Store store = pool->store("kv", {.key = EncryptionKey(random_bytes(32, 1))});
  const Bytes value = original(0, 1_MiB + 7);
  const DeviceBytes source(value);
  ASSERT_TRUE(store.put("k", {source.data(), value.size()}, on_gpu()));
  Bytes on_host(value.size());
  ASSERT_TRUE(store.get("k", on_host));
  EXPECT_TRUE(same_bytes(on_host, value));
  const DeviceBytes target(filled(600'000, 0xEE));
  const GetItem item{"k", {}, {{12'345, {target.data(), 600'000}}}};
  ASSERT_EQ(store.get({&item, 1}, on_gpu()).leading_hits(), 1U);
  EXPECT_TRUE(same_bytes(target.contents(), original(12'345, 600'000)));
}

RUN_ON(EncryptedOnGpu, "tcp", "shm");

}  // namespace
}  // namespace farspan::test
