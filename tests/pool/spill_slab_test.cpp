#include <sys/syscall.h>

#include <fstream>
#include <future>

#include "node/slab.hpp"
#include "pool/spill_folder.hpp"

namespace farspan::test {
namespace {

/// One slab of one group, with no node around it.
class SpillOfOneSlab : public ::testing::Test {
 protected:
  static constexpr std::uint32_t kBlocks = 128;

  static Bytes stamped(unsigned char value, std::uint64_t counter) {
    Bytes stored(codec::kStoredBlockBytes, std::byte{value});
    codec::Trailer trailer;
    codec::stamp(stored.data() + sizeof trailer, {.region = 7}, {1, counter}, {&trailer, 1});
    std::memcpy(stored.data(), &trailer, sizeof trailer);
    return stored;
  }

  Bytes first_block() {
    Bytes stored(codec::kStoredBlockBytes);
    return slab.read(0, 1, node::Slab::Part::all_verified, stored.data()) ? stored : Bytes();
  }

  SpillFolder folder;
  node::SpillDisk disk{resolve(NodeSettings{{.memory = kSpillMemory, .spill = folder.path()}})};
  node::Slab slab{{.region = 7, .epoch = 1, .slab = 1, .blocks = kBlocks},
                  node::Slab::Start::unwritten,
                  node::Slab::Tier::ram,
                  {.numa_node = {}, .disk = &disk},
                  [](std::uint64_t /*to_come*/) {}};
};

TEST_F(SpillOfOneSlab, AMoveThatFailsLeavesItWhereItWas) {
  slab.write(1, 0, 1, stamped('a', 1).data());
  const auto refuse = [] { throw Error(ErrorCode::system, "refused"); };
  EXPECT_ERROR(system, "refused", slab.spill(refuse));
  EXPECT_FALSE(slab.is_spilled());
  ASSERT_TRUE(slab.spill([] {}));
  EXPECT_ERROR(system, "refused", slab.bring_back(refuse));
  EXPECT_TRUE(slab.is_spilled());
  EXPECT_EQ(first_block(), stamped('a', 1));
}

TEST_F(SpillOfOneSlab, AScanMakesItNoHotterThanItsBytes) {
  for (std::uint32_t block = 0; block < kBlocks; ++block) slab.note_demand(block, 1);
  EXPECT_LE(slab.demand(), kBlocks * kBlock + 32_KiB);
  slab.forget_demand();
  for (std::uint32_t block = kBlocks; block-- != 0;) slab.note_demand(block, 1);
  EXPECT_GT(slab.demand(), 4 * kBlocks * kBlock);
}

TEST_F(SpillOfOneSlab, ItsDiskIsCrowdedWhileRequestsOfAllConnectionsHoldTooMuch) {
  std::promise<void> gate;
  std::atomic<int> ended = 0;
  const auto task = [&, open = gate.get_future().share()]() -> node::SpillDisk::Finish {
    open.wait();
    return [&] { ++ended; };
  };
  for (int i = 0; i < 25; ++i) {
    EXPECT_FALSE(disk.is_crowded());
    disk.submit(1_MiB, task, [](const Error& error) { ADD_FAILURE() << error.what(); });
  }
  EXPECT_TRUE(disk.is_crowded());
  gate.set_value();
  EXPECT_TRUE(eventually([&] { return ended == 25 && !disk.is_crowded(); }));
  disk.stop();
}

TEST_F(SpillOfOneSlab, LockedMemoryIsGivenUpToo) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("farspan-slab") == std::string::npos) continue;
    ASSERT_EQ(syscall(SYS_mlock, std::stoull(line, nullptr, 16), kBlock), 0);
  }
  ASSERT_TRUE(slab.spill([] {}));
  EXPECT_EQ(slab_memory(getpid()), 0);
}

TEST_F(SpillOfOneSlab, LostTrailersDoNotLetAnOlderRepairUndoAWrite) {
  ASSERT_TRUE(slab.spill([] {}));
  const auto install = [&](const Bytes& stored) {
    codec::Trailer trailer;
    std::memcpy(&trailer, stored.data(), sizeof trailer);
    return slab.install(1, 0, {&trailer, 1}, stored.data() + sizeof trailer);
  };
  slab.write(1, 0, 1, stamped('b', 2).data());
  flip_in_file(folder.files(getpid()).at(0), 40 * sizeof(codec::Trailer));
  EXPECT_FALSE(install(stamped('a', 1)));
  EXPECT_EQ(first_block(), Bytes());
  EXPECT_TRUE(install(stamped('b', 2)));
  EXPECT_EQ(first_block(), stamped('b', 2));
}

}  // namespace
}  // namespace farspan::test
