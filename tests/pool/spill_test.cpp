// Nodes keep on a disk what their memory has no room for.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <random>

#include "control/placement.hpp"
#include "node/node.hpp"
#include "pool/spill_folder.hpp"

namespace farspan::test {
namespace {

using ::testing::HasSubstr;

NodeInfo only_node(const Pool& pool) { return pool.status().nodes.at(0); }

/// For tests in which the transport makes no difference.
Pool connect_one_sided(const Cluster& cluster) {
  return connect(
      cluster.url(),
      {.transport = node_rdma_devices() ? Transport::rdma : Transport::shm, .timeout = 60s});
}

/// Fills the RAM of a node with kSpillMemory, so that what comes next starts on its disk.
Region fill_ram(Pool& pool) { return pool.create("in-ram", 3_MiB); }

TEST_P(EveryTransport, BudgetsHold_ANodeSpillsWhatItsMemoryHasNoRoomFor) {
  const SpillFolder folder;
  start(1, kSpillMemory, folder.flags(8_MiB));
  const pid_t node = cluster->node(0).pid();
  Pool pool = connect();
  EXPECT_EQ(only_node(pool).memory_bytes, 12_MiB);
  EXPECT_EQ(only_node(pool).spill_bytes, 8_MiB);

  Bytes model = random_bytes(11_MiB + 123, 1);
  Region region = filled(pool, "r", model);
  for (const std::uint64_t offset : {std::uint64_t{5}, 5_MiB - 7000, 11_MiB - 20'000}) {
    const Bytes part = random_bytes(20'001, offset);
    region.write(offset, part).wait();
    std::memcpy(&model[offset], part.data(), part.size());
  }
  EXPECT_TRUE(same(read_all(connect().open("r")), model));
  EXPECT_LE(slab_memory(node), kSpillMemory);
  EXPECT_GE(only_node(pool).spilled_bytes, 7_MiB);
  EXPECT_EQ(only_node(pool).corrupt_reads, 0);
  EXPECT_ERROR(no_space, "of 12 MiB free", pool.create("more", 1_MiB));
  EXPECT_FALSE(folder.files(node).empty());
  EXPECT_TRUE(std::filesystem::is_empty(folder.path())) << "they would outlive the node";

  pool.remove("r");
  EXPECT_TRUE(eventually([&] { return used_bytes(pool) == 0; }));
  EXPECT_EQ(only_node(pool).spilled_bytes, 0);
  EXPECT_TRUE(folder.files(node).empty());
  EXPECT_TRUE(same(read_all(pool.create("next", 11_MiB)), Bytes(11_MiB)));
}

TEST_P(EveryTransport, Spill_AHotSlabDisplacesIdleOnesOnly) {
  const SpillFolder folder;
  start(1, kSpillMemory, folder.flags());
  Process& node = cluster->node(0);
  Pool pool = connect();
  const Bytes old_data = random_bytes(3_MiB, 1);
  const Bytes data = random_bytes(1_MiB, 2);
  Region old = pool.create("old", old_data.size());
  old.write(0, old_data).wait();
  Region hot = pool.create("hot", data.size());
  hot.write(0, data).wait();
  const auto is_on_disk = [&] {
    const auto files = folder.files(node.pid());
    return std::any_of(files.begin(), files.end(), [&](const std::string& file) {
      return peek_file(file, kFirstSpilledBlock, kBlock) == slice(data, 0, kBlock);
    });
  };

  // Everything is in use, for longer than a slab must be idle to be displaced.
  const auto before = folder.inodes(node.pid());
  std::mt19937_64 random(1);
  for (const auto end = Clock::now() + 3s; Clock::now() < end; std::this_thread::sleep_for(2ms)) {
    const std::uint64_t at = random() % 256 * kBlock;
    ASSERT_TRUE(same(read_range(hot, at, kBlock), slice(data, at, kBlock)));
    for (const std::uint64_t slab : {0, 1, 2}) read_range(old, slab * 1_MiB + at, kBlock);
  }
  EXPECT_EQ(folder.inodes(node.pid()), before);
  ASSERT_TRUE(is_on_disk());

  ASSERT_TRUE(eventually([&] { return same(read_all(hot), data) && !is_on_disk(); }));
  EXPECT_LE(slab_memory(node.pid()), kSpillMemory);
  // With its window or grant back, it is read without the node.
  EXPECT_TRUE(is_two_sided(GetParam()) || eventually([&] {
                read_all(hot);
                std::this_thread::sleep_for(20ms * slowdown());
                node.freeze();
                Bytes got(kBlock);
                const bool is_read = !throws(ErrorCode::timed_out, "", [&] {
                  hot.read(0, got, {.deadline = 200ms * slowdown()}).wait();
                });
                node.resume();
                return is_read && same(got, slice(data, 0, kBlock));
              }));
  // The windows and grants of `old` date from before one of its slabs was spilled.
  EXPECT_TRUE(same(read_all(old), old_data));
  EXPECT_TRUE(eventually([&] { return slab_memory(node.pid()) <= 3 * control::slab_cost(256); }));
  EXPECT_EQ(only_node(pool).corrupt_reads, 0);
}

TEST_P(EveryTransport, Spill_SlabsMoveUnderLoadAsMemoryComesAndGoes) {
  const MadeUpMemory machine;
  const SpillFolder folder;
  NodeSettings settings{
      {.memory = 32_MiB, .listen = "127.0.0.1:0", .spill = folder.path(), .headroom = 100_MiB}};
  settings.rdma_devices = node_rdma_devices().value_or("off");
  settings.system_root = machine.root();
  const node::Node lender(resolve(settings), node::Reach::pool);
  Pool pool = farspan::connect(lender.self().address, {.transport = GetParam(), .timeout = 60s});
  Region region = pool.create("r", 6_MiB + 100);
  Load load(region);
  for (int round = 0; round < 2; ++round) {
    machine.set_available(10_MiB);
    ASSERT_TRUE(eventually([&] { return slab_memory(getpid()) == 0; }));
    load.await_progress();
    machine.set_available(1_GiB);
    ASSERT_TRUE(eventually([&] { return folder.files(getpid()).empty(); }));
    load.await_progress();
  }
  const Bytes model = load.finish();
  EXPECT_TRUE(same(read_all(region), model));
  EXPECT_EQ(only_node(pool).corrupt_reads, 0);
}

TEST_P(EveryTransport, Spill_SlabsOnDiskAreCutDownAndDrained) {
  const SpillFolder folder;
  start(1, kSpillMemory, folder.flags());
  const pid_t node = cluster->node(0).pid();
  Pool pool = connect();
  const Region in_ram = fill_ram(pool);
  // Larger than the gap in RAM, with a slab that publishing cuts down.
  const Bytes data = random_bytes(2_MiB - 8 * kBlock, 1);
  Region region = pool.create_scratch(0);
  region.grow(data.size());
  region.write(0, data).wait();
  const std::uint64_t before = only_node(pool).spilled_bytes;
  region.publish("r");
  EXPECT_TRUE(eventually([&] { return only_node(pool).spilled_bytes < before; }));
  std::uint64_t on_disk = 0;
  for (const std::string& file : folder.files(node)) on_disk += std::filesystem::file_size(file);
  EXPECT_EQ(on_disk, data.size() + 2 * kFirstSpilledBlock);

  // Whole slabs start on the disk there, since none fits in its memory.
  const SpillFolder other;
  const std::size_t heir = cluster->add_node(1_MiB, "127.0.0.1:0", other.flags());
  pool.drain(cluster->address(0));
  EXPECT_TRUE(eventually([&] { return folder.files(node).empty(); }));
  EXPECT_GE(pool.node(cluster->address(heir)).spilled_bytes, 4_MiB);
  EXPECT_TRUE(same(read_all(region), data));
  EXPECT_TRUE(same(read_all(in_ram), Bytes(3_MiB)));
}

TEST_P(EveryTransport, OneWriterManyReaders_ASpilledSlabFencesAReplacedWriter) {
  const SpillFolder folder;
  std::vector<std::string> flags = folder.flags();
  flags.insert(flags.end(), {"--lease-timeout", slowdown() == 1 ? "200ms" : "2s"});
  start(1, 1_MiB, flags);
  const Bytes data = random_bytes(1_MiB, 1);
  const Child child([&](const Child::Say& say) {
    Pool pool = connect();
    Region region = filled(pool, "r", data);
    say('w');
    static_cast<void>(raise(SIGSTOP));
    say(throws(ErrorCode::fenced, "", [&] { region.write(0, Bytes(64_KiB)).wait(); }) ? 'f' : '!');
  });
  ASSERT_EQ(child.hear(), 'w');
  waitpid(child.pid(), nullptr, WUNTRACED);
  Pool pool = connect();
  std::optional<Region> region;
  ASSERT_TRUE(eventually(
      [&] { return !throws(ErrorCode::busy, "", [&] { region = pool.open("r", kForWriting); }); }));
  child.signal(SIGCONT);
  EXPECT_EQ(child.hear(), 'f');
  EXPECT_TRUE(same(read_all(region.value()), data));
}

TEST_P(EveryTransport, TheRightBytesOrAnError_ADamagedSpillFileIsReported) {
  const SpillFolder folder;
  start(1, 1_MiB, folder.flags());
  Pool pool = connect();
  const Bytes data = random_bytes(1_MiB, 1);
  Region region = pool.create("r", data.size());
  const std::string file = folder.files(cluster->node(0).pid()).at(0);
  const std::size_t size = std::filesystem::file_size(file);
  const Bytes unwritten = peek_file(file, 0, size);

  const std::vector<std::pair<const char*, std::function<void()>>> harms{
      {"a block", [&] { flip_in_file(file, kFirstSpilledBlock + 200 * kBlock + 7); }},
      {"a trailer", [&] { flip_in_file(file, 200 * sizeof(codec::Trailer)); }},
      {"zeros", [&] { poke_file(file, 0, Bytes(size)); }},
      {"a write undone", [&] { poke_file(file, 0, unwritten); }},
      {"cut short", [&] { std::filesystem::resize_file(file, 100_KiB + 1); }}};
  for (const auto& [name, harm] : harms) {
    SCOPED_TRACE(name);
    region.write(0, data).wait();
    ASSERT_TRUE(same(read_all(region), data));
    harm();
    EXPECT_ERROR(corrupt, "on its spill disk", read_range(region, 200 * kBlock, kBlock));
    EXPECT_ERROR(corrupt, cluster->address(0), read_all(region));
    // A write nearby must not stamp the damage as good.
    region.write(201 * kBlock, Bytes(kBlock)).wait();
    EXPECT_ERROR(corrupt, "checksum", read_range(region, 200 * kBlock + 5, 1));
  }
  EXPECT_TRUE(same(read_range(region, 0, 64_KiB), slice(data, 0, 64_KiB)));
}

TEST(Spill, AScrubMendsASlabWhereItLies) {
  const SpillFolder folder;
  Cluster cluster(1, kSpillMemory);
  const pid_t node = cluster.node(cluster.add_node(1_MiB, "127.0.0.1:0", folder.flags())).pid();
  Pool pool = connect_one_sided(cluster);
  const Bytes data = random_bytes(1_MiB, 1);
  Region region = pool.create("r", data.size(), {.redundancy = "2x"});
  region.write(0, data).wait();
  const std::string file = folder.files(node).at(0);
  flip_in_file(file, kFirstSpilledBlock + 5000);
  flip_in_file(file, kFirstSpilledBlock - 1);
  const Bytes damaged_trailers = peek_file(file, 0, kFirstSpilledBlock);
  EXPECT_TRUE(eventually([&] {
    return peek_file(file, kFirstSpilledBlock, data.size()) == data &&
           peek_file(file, 0, kFirstSpilledBlock) != damaged_trailers;
  }));
  EXPECT_EQ(slab_memory(node), 0);
  tamper(cluster.node(0).pid(), [](auto memory) { std::memset(memory.data(), 0, memory.size()); });
  EXPECT_TRUE(same(read_all(region), data));
}

TEST(Spill, AFullDiskRefusesNewSlabsAndLosesNothing) {
  const SpillFolder folder;
  // A small file system of its own, which others reach through the process that has mounted it.
  Process mounter({"/bin/sh", "-c",
                   R"(unshare --map-root-user --mount true 2>/dev/null || exec echo refused
                      exec unshare --map-root-user --mount sh -c \
                        'mount -t tmpfs -o size=6m none "$0" && echo ready && exec sleep 600; echo refused' "$0")",
                   folder.path()});
  if (mounter.read_line() != "ready")
    GTEST_SKIP() << "this machine allows no user namespace with a tmpfs";
  const std::string disk = "/proc/" + std::to_string(mounter.pid()) + "/root" + folder.path();
  Cluster cluster(1, kSpillMemory, {"--spill", disk, "--spill-size", "16MiB"});
  Pool pool = connect_one_sided(cluster);
  Region region = pool.create("r", 5_MiB);
  std::ofstream(disk + "/stranger") << std::string(6_MiB, 'x');
  ASSERT_EQ(std::filesystem::space(disk).available, 0);

  const Bytes data = random_bytes(5_MiB, 1);
  region.write(0, data).wait();
  EXPECT_ERROR(no_space, disk, pool.create("more", 2_MiB));
  EXPECT_ERROR(no_space, "No space left on device", pool.create("more", 2_MiB));
  EXPECT_LT(only_node(pool).spill_bytes, 3_MiB);
  EXPECT_TRUE(same(read_all(region), data));

  std::filesystem::remove(disk + "/stranger");
  ASSERT_TRUE(eventually([&] { return only_node(pool).spill_bytes == 16_MiB; }));
  EXPECT_TRUE(same(read_all(pool.create("more", 2_MiB)), Bytes(2_MiB)));
}

/// Beyond this size, the process's writes to files fail.
void limit_files(pid_t node, rlim_t size) {
  const rlimit limit{size, RLIM_INFINITY};
  ASSERT_EQ(prlimit(node, RLIMIT_FSIZE, &limit, nullptr), 0);
}

TEST_P(EveryTransport, ACompletedWriteSurvives_ASpillDiskThatFailsToWrite) {
  const SpillFolder folder;
  start(1, 1_MiB, folder.flags());
  Pool pool = connect();
  Bytes model = random_bytes(6_MiB, 1);
  Region region = filled(pool, "r", model);
  const Bytes fresh = random_bytes(6_MiB, 2);
  const auto rewrite = [&](std::uint64_t from, std::uint64_t size) {
    region.write(from, {&fresh[from], size}).wait();
    std::memcpy(&model[from], &fresh[from], size);
  };

  // Each write gets half way, and what the node keeps of them in RAM is bounded.
  limit_files(cluster->node(0).pid(), 512_KiB);
  for (std::uint64_t at = 0; at < 4_MiB; at += 1_MiB) rewrite(at + 256_KiB, 512_KiB);
  limit_files(cluster->node(0).pid(), 0);
  for (std::uint64_t at = 4_MiB; at < 6_MiB; at += 512_KiB) rewrite(at, 512_KiB);
  EXPECT_ERROR(unavailable, folder.path(), region.write(0, Bytes(kBlock)).wait());
  EXPECT_ERROR(no_space, folder.path(), pool.create("more", 2_MiB));
  EXPECT_TRUE(same(read_all(region), model));

  limit_files(cluster->node(0).pid(), RLIM_INFINITY);
  EXPECT_TRUE(
      eventually([&] { return !throws(ErrorCode::unavailable, "", [&] { rewrite(0, kBlock); }); }));
  EXPECT_TRUE(same(read_all(region), model));
}

TEST(Spill, WritesThatRaceTheRetriesOfAFailingDiskAreNotUndone) {
  const SpillFolder folder;
  const Cluster cluster(1, kSpillMemory, folder.flags());
  Pool pool = connect(cluster.url(), {.transport = Transport::tcp});
  const Region in_ram = fill_ram(pool);
  Region region = pool.create("r", 1_MiB);
  const auto takes_slabs = [&] {
    return !throws(ErrorCode::no_space, "", [&] { pool.create_scratch(1_MiB).close(); });
  };
  Load load(region);
  for (int round = 0; round < 2; ++round) {
    limit_files(cluster.node(0).pid(), 0);
    load.await_progress();
    EXPECT_FALSE(takes_slabs());
    limit_files(cluster.node(0).pid(), RLIM_INFINITY);
    EXPECT_TRUE(eventually(takes_slabs));
  }
  const Bytes model = load.finish();
  EXPECT_TRUE(same(read_all(region), model));
  EXPECT_EQ(only_node(pool).corrupt_reads, 0);
}

TEST(Spill, ARegionWithCopiesGoesOnWithoutADiskThatFails) {
  const SpillFolder folder;
  Cluster cluster(1);
  const pid_t node = cluster.node(cluster.add_node(1_MiB, "127.0.0.1:0", folder.flags())).pid();
  Pool pool = connect_one_sided(cluster);
  const Bytes data = random_bytes(14_MiB, 1);
  Region region = pool.create("r", data.size(), {.redundancy = "2x"});
  limit_files(node, 0);
  region.write(0, data).wait();
  EXPECT_EQ(pool.list().at(0).health, Health::degraded);
  EXPECT_TRUE(same(read_all(region), data));
}

TEST(Spill, RepairGivesUpADiskThatFailsForAnotherNode) {
  const SpillFolder folder;
  Cluster cluster(2);
  Pool pool = connect_one_sided(cluster);
  pool.create("r", 14_MiB, {.redundancy = "2x"}).close();
  std::vector<std::string> flags = folder.flags();
  flags.insert(flags.end(), {"--repair-rate", "4MiB"});
  const pid_t node = cluster.node(cluster.add_node(1_MiB, "127.0.0.1:0", flags)).pid();
  std::jthread drain([&pool, leaving = cluster.address(1)] {
    EXPECT_NO_THROW(pool.drain(leaving, {.deadline = 60s}));
  });
  ASSERT_TRUE(eventually([&] { return !folder.files(node).empty(); }));
  limit_files(node, 64_KiB);
  cluster.add_node(64_MiB);
  drain.join();
  EXPECT_THAT(pool.list().at(0).nodes,
              testing::UnorderedElementsAre(cluster.address(0), cluster.address(3)));
}

TEST(Spill, AFolderThatIsOfNoUseIsRefused) {
  const SpillFolder folder;
  const auto serve_in = [](const std::string& path) {
    return serve({.memory = kSpillMemory, .listen = "127.0.0.1:0", .spill = path});
  };
  EXPECT_ERROR(invalid_argument, "a folder that exists", serve_in(folder.path() + "/missing"));
  EXPECT_ERROR(invalid_argument, "cannot write to the spill folder \"/proc\"", serve_in("/proc"));
  EXPECT_ERROR(invalid_argument, "spill-size",
               serve({.memory = kSpillMemory, .spill_size = 1_GiB}));
  Cluster first(1, kSpillMemory, folder.flags());
  EXPECT_ERROR(busy, "another node uses the spill folder", serve_in(folder.path()));
  first.node(0).kill();
  const Node second = serve_in(folder.path());
  EXPECT_EQ(only_node(connect(second.url())).spill_bytes, 32 * kSpillMemory);
}

/// A read of this size from a file hangs under `restrict_disks`.
constexpr std::uint32_t kHangingBytes = 7 * kBlock;

/// Takes io_uring and O_DIRECT from this thread and those that it starts, as a container may. The
/// result becomes readable when a read hangs, and closing it lets the read fail.
Descriptor restrict_disks() {
  const auto load = [](std::size_t at) {
    return sock_filter{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(at)};
  };
  const auto unless = [](std::uint32_t value, std::uint8_t skip) {
    return sock_filter{BPF_JMP | BPF_JEQ | BPF_K, 0, skip, value};
  };
  const auto give = [](std::uint32_t verdict) {
    return sock_filter{BPF_RET | BPF_K, 0, 0, verdict};
  };
  const sock_filter call = load(offsetof(seccomp_data, nr));
  const sock_filter third_argument = load(offsetof(seccomp_data, args) + 2 * sizeof(std::uint64_t));
  std::vector rules{call, unless(SYS_io_uring_setup, 1), give(SECCOMP_RET_ERRNO | EPERM)};
  rules.insert(rules.end(), {unless(SYS_fcntl, 3), third_argument, unless(O_DIRECT, 1),
                             give(SECCOMP_RET_ERRNO | EINVAL)});
  rules.insert(rules.end(), {call, unless(SYS_pread64, 3), third_argument, unless(kHangingBytes, 1),
                             give(SECCOMP_RET_USER_NOTIF)});
  rules.push_back(give(SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<std::uint16_t>(rules.size()), rules.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return Descriptor(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program)));
}

TEST(Spill, FallbacksAreReportedAndAHungDiskHoldsUpNoOtherSlab) {
  const SpillFolder folder;
  std::optional<Node> node;
  Descriptor hang;
  ::testing::internal::CaptureStderr();
  std::thread([&] {
    hang = restrict_disks();
    if (!hang) return;
    EXPECT_NO_THROW(node = serve({.memory = kSpillMemory,
                                  .listen = "127.0.0.1:0",
                                  .spill = folder.path(),
                                  .threads = 1}));
  }).join();
  const std::string logged = ::testing::internal::GetCapturedStderr();
  if (!hang) GTEST_SKIP() << "this machine allows no seccomp filter with a listener";
  ASSERT_TRUE(node);
  EXPECT_THAT(logged, HasSubstr("io_uring is not available"));
  EXPECT_THAT(logged, HasSubstr("has no O_DIRECT"));

  Pool pool = connect(node->url(), {.transport = Transport::tcp, .threads = 1});
  Region in_ram = fill_ram(pool);
  const Bytes data = random_bytes(1_MiB, 1);
  Region region = pool.create("r", data.size());
  region.write(0, data).wait();
  Bytes got(kHangingBytes);
  auto stuck = region.read(0, got);
  pollfd hung{hang.get(), POLLIN, 0};
  EXPECT_EQ(poll(&hung, 1, 10'000), 1);
  EXPECT_NO_THROW(in_ram.write(0, data).wait());
  EXPECT_NO_THROW(EXPECT_TRUE(same(read_range(in_ram, 0, data.size()), data)));
  // Replies from RAM keep the connection from seeming silent.
  for (const auto end = Clock::now() + 30s; !stuck.wait_for(100ms) && Clock::now() < end;)
    read_range(in_ram, 0, 1);
  EXPECT_TRUE(stuck.ready());
  EXPECT_ERROR(unavailable, "has not answered", stuck.wait());
  EXPECT_ERROR(unavailable, "has not answered", region.write(0, data).wait());
  EXPECT_ERROR(unavailable, "has not answered", region.close());
  in_ram.close();
  for (int i = 0; i < 6; ++i)
    EXPECT_ERROR(unavailable, "has not answered", pool.open("r", kForWriting));
  EXPECT_NO_THROW(pool.open("in-ram", kForWriting).close());
  hang.reset();
  EXPECT_TRUE(eventually([&] {
    return !throws(ErrorCode::unavailable, "",
                   [&] { EXPECT_TRUE(same(read_all(pool.open("r")), data)); });
  }));
}

}  // namespace
}  // namespace farspan::test
