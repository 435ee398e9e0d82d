#include "gpu/fixture.hpp"

namespace farspan::test {

void GpuPoolTest::SetUp() {
  GpuTest::SetUp();
  if (HasFatalFailure() || IsSkipped()) return;
  queue_.emplace(0);
  if (GetParam() != "embedded") cluster.emplace(2, 32_MiB, std::vector<std::string>{"--threads=2"});
  connect_with({});
}

void GpuPoolTest::TearDown() {
  // The library must get out of a broken context by itself, so this precedes the double's repair.
  region.reset();
  pool.reset();
  GpuTest::TearDown();
}

void GpuPoolTest::connect_with(ConnectOptions options) {
  region.reset();
  options.threads = options.threads.value_or(2);
  options.embedded_memory = 64_MiB;
  for (const Transport transport :
       {Transport::shm, Transport::tcp, Transport::rdma, Transport::dpdk}) {
    if (GetParam() == to_string(transport)) options.transport = transport;
  }
  pool = connect(cluster ? cluster->url() : "embedded", options);
  region = pool->create_scratch(kRegionBytes);
  region->write(0, original()).wait();
}

Bytes GpuPoolTest::original(std::size_t offset, std::size_t size) {
  static const Bytes bytes = random_bytes(kRegionBytes, 77);
  return {bytes.data() + offset, bytes.data() + offset + size};
}

Bytes GpuPoolTest::stored(std::size_t offset, std::size_t size) const {
  Bytes bytes(size);
  region->read(offset, bytes).wait();
  return bytes;
}

}  // namespace farspan::test
