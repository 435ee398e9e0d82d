// Large writes that leave by sendfile, from memory that is used again.

#include "transport/dock.hpp"

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

using transport::Dock;

constexpr std::string_view kDockMemfd = "farspan-dock";

Bytes berthed(const Dock::Berth& berth, std::size_t size) {
  Bytes bytes(size);
  EXPECT_EQ(pread(berth.file(), bytes.data(), size, static_cast<off_t>(berth.offset())), size);
  return bytes;
}

Dock::Berth load(Dock& dock, const Bytes& payload) {
  return dock.load(payload.size(), [&](std::byte* room, codec::Cache /*cache*/) {
    std::copy(payload.begin(), payload.end(), room);
  });
}

Dock::Berth load_until_docked(Dock& dock, const Bytes& payload) {
  Dock::Berth berth;
  for (int tries = 0; tries < 1000 && !berth; ++tries) berth = load(dock, payload);
  return berth;
}

TEST(Dock, ABerthIsUsedAgainOnlyAfterItsPayloadHasArrived) {
  const Bytes first = random_bytes(Dock::kBerthBytes, 1);
  const Bytes other = random_bytes(Dock::kBerthBytes, 2);
  transport::Loop loop("test", {});
  loop.stop();
  Dock dock(loop);
  const Dock::Berth kept = load_until_docked(dock, first);
  ASSERT_TRUE(kept);
  std::vector<Dock::Berth> rest;
  while (Dock::Berth berth = load(dock, other)) rest.push_back(std::move(berth));
  EXPECT_EQ(rest.size(), Dock::kBerths - 1);
  EXPECT_TRUE(dock.is_full());

  rest.back().leave();
  rest.back() = load(dock, first);
  ASSERT_TRUE(rest.back());
  EXPECT_TRUE(same(berthed(rest.back(), first.size()), first));

  rest.clear();
  const Dock::Berth later = load_until_docked(dock, other);
  ASSERT_TRUE(later);
  EXPECT_NE(later.file(), kept.file());
  EXPECT_TRUE(same(berthed(kept, first.size()), first));
}

class Docked : public EveryTransport {
 protected:
  Pool connect_on_one_lane() {
    start(2);
    return connect({.threads = 1});
  }

  static bool has_dock() { return slab_memory(getpid(), kDockMemfd) != 0; }

  /// Writes until the lane has a dock, which a write that follows at once uses.
  void open_dock(Pool& pool) {
    if (!spare) spare = pool.create_scratch(8_MiB, {.label = cluster->address(0)});
    const Bytes zeros(spare->size());
    EXPECT_TRUE(eventually([&] {
      const Transfer first = spare->write(0, zeros);
      const Transfer second = spare->write(0, zeros);
      first.wait();
      const bool is_open = has_dock();
      second.wait();
      return is_open;
    }));
  }

  std::optional<Region> spare;
};

TEST_P(Docked, EveryWaitEnds_ACancelledWriteSendsNothingThatItsBufferHoldsLater) {
  Pool pool = connect_on_one_lane();
  Region stuck = pool.create("stuck", 8_MiB, {.label = cluster->address(1)});
  Region other = pool.create("other", 8_MiB, {.label = cluster->address(0)});
  const Bytes data = random_bytes(stuck.size(), 1);
  Bytes buffer = data;
  read_all(stuck);
  cluster->node(1).freeze();
  open_dock(pool);
  EXPECT_ERROR(timed_out, "deadline", stuck.write(0, buffer, {.deadline = 300ms}).wait());
  buffer = random_bytes(buffer.size(), 2);
  other.write(0, buffer).wait();
  cluster->node(1).resume();

  EXPECT_TRUE(same(read_all(other), buffer));
  EXPECT_TRUE(eventually([&] { return read_range(stuck, 0, kBlock) == slice(data, 0, kBlock); }));
  const Bytes found = read_all(stuck);
  for (std::size_t at = 0; at < found.size(); at += kBlock) {
    const Bytes block = slice(found, at, kBlock);
    ASSERT_TRUE(block == slice(data, at, kBlock) || block == Bytes(kBlock)) << at;
  }
}

TEST_P(Docked, CopiesCodesCiphertextAndValuesArriveWhole) {
  Pool pool = connect_on_one_lane();
  cluster->add_node(64_MiB);
  const Bytes data = random_bytes(20_MiB + 5, 1);
  for (const CreateOptions& options : std::initializer_list<CreateOptions>{
           {.redundancy = "2x"}, {.redundancy = "2+1"}, {.key = EncryptionKey(Bytes(32))}}) {
    Region region = pool.create_scratch(data.size() + 3, options);
    open_dock(pool);
    region.write(3, data).wait();
    EXPECT_TRUE(same(read_range(region, 3, data.size()), data));
  }
  Store store = pool.store("kv");
  Bytes value(data.size());
  open_dock(pool);
  store.put("k", data);
  EXPECT_TRUE(store.get("k", value) && same(value, data));
}

TEST_P(Docked, ItsMemoryGoesWhenNothingIsSent) {
  Pool pool = connect_on_one_lane();
  open_dock(pool);
  EXPECT_TRUE(eventually([] { return !has_dock(); }));
}

TEST_P(Docked, ANodeThatDiesAmidAWriteRaisesNoSignal) {
  Pool pool = connect_on_one_lane();
  Region region = pool.create("r", 32_MiB, {.label = cluster->address(1)});
  const Bytes data = random_bytes(region.size(), 1);
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
  open_dock(pool);
  const std::jthread killer([&] {
    std::this_thread::sleep_for(50ms);
    cluster->node(1).kill();
  });
  const auto write_for_ever = [&] {
    while (true) region.write(0, data, {.deadline = 2s}).wait();
  };
  EXPECT_THROW(write_for_ever(), Error);
}

INSTANTIATE_TEST_SUITE_P(, Docked, ::testing::Values(Transport::shm, Transport::tcp),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace farspan::test
