// Host buffers that callers register.

#include <sys/mman.h>

#include "base/pages.hpp"
#include "rdma/fixture.hpp"

namespace farspan::test {
namespace {

/// As if it had been freed, and the next allocation had got its address.
void replace_pages(const Pages& memory) {
  ASSERT_EQ(mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            memory.data());
}

Bytes contents_of(const Pages& memory) { return {memory.data(), memory.data() + memory.size()}; }

TEST_F(Rdma, OnlyBuffersThatAreNotRegisteredAreStaged) {
  Pool pool = connect();
  Region region = pool.create_scratch(4_MiB);
  const Bytes data = random_bytes(4_MiB, 1);
  Bytes buffer = data;
  {
    const Registration registration = pool.register_buffer(buffer);
    EXPECT_EQ(registration.method(), Method::pinned);
    EXPECT_EQ(registration.reason(), "it is registered with client0, client1");
    const Registration overlapping = pool.register_buffer({buffer.data() + 1, 1_MiB});
    region.write(0, buffer).wait();
    std::fill(buffer.begin(), buffer.end(), std::byte{});
    region.read(0, buffer).wait();
    EXPECT_TRUE(same(buffer, data));
    EXPECT_EQ(rail_totals(pool).bytes, 8_MiB);
    EXPECT_EQ(rail_totals(pool).bytes_staged, 0);
  }
  region.read(0, buffer).wait();
  EXPECT_EQ(rail_totals(pool).bytes_staged, 4_MiB);
}

TEST_F(Rdma, AStreamsFramesAreRegistered) {
  const Bytes data = random_bytes(6_MiB, 2);
  Pool pool = connect();
  const Region region = filled(pool, data);
  const RailInfo before = rail_totals(pool);
  Bytes seen;
  for (const Chunk& chunk : region.stream({.budget = 2_MiB})) {
    seen.insert(seen.end(), chunk.data(), chunk.data() + chunk.size());
  }
  EXPECT_TRUE(same(seen, data));
  EXPECT_EQ(rail_totals(pool).bytes, before.bytes + data.size());
  EXPECT_EQ(rail_totals(pool).bytes_staged, before.bytes_staged);
}

TEST_F(Rdma, AReadIsNeverServedFromAStaleRegistration) {
  const Bytes data = random_bytes(4_MiB, 3);
  Pool pool = connect();
  const Region region = filled(pool, data);
  const Pages memory = Pages::anonymous(data.size());
  const Buffer buffer(memory.data(), memory.size());
  const Registration forgotten = pool.register_buffer(buffer);
  replace_pages(memory);
  region.read(0, buffer).wait();
  EXPECT_TRUE(same(contents_of(memory), data));

  // It has been found out, and a new registration of the address takes its place.
  std::uint64_t staged = rail_totals(pool).bytes_staged;
  region.read(0, buffer).wait();
  EXPECT_EQ(rail_totals(pool).bytes_staged, staged += data.size());
  replace_pages(memory);
  const Registration fresh = pool.register_buffer(buffer);
  region.read(0, buffer).wait();
  EXPECT_TRUE(same(contents_of(memory), data));
  EXPECT_EQ(rail_totals(pool).bytes_staged, staged);
}

TEST_F(Rdma, AWriteIsNeverServedFromAStaleRegistrationAndNoReaderNotices) {
  cluster.emplace(2);
  Pool pool = connect({.failover = 60s});
  Region region = pool.create("r", 1_MiB, {"2x"});
  const Region reader = connect().open("r");
  const std::jthread watcher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_NO_THROW(read_range(reader, 0, 64_KiB));
  });
  const Pages memory = Pages::anonymous(region.size());
  for (int round = 0; round < 8; ++round) {
    const Registration forgotten = pool.register_buffer({memory.data(), memory.size()});
    replace_pages(memory);
    const Bytes data = random_bytes(memory.size(), round);
    std::copy(data.begin(), data.end(), memory.data());
    region.write(0, {memory.data(), memory.size()}).wait();
    EXPECT_TRUE(same(read_all(region), data));
  }
  for (const NodeInfo& node : pool.status().nodes) EXPECT_EQ(node.corrupt_reads, 0);
}

}  // namespace
}  // namespace farspan::test
