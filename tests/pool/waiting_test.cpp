// Promise 3: every wait ends. Promise 5: silence never deletes named data.
// Upper bounds on time are generous: they tell a hang from a slow machine, not speed.

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

template <class Body>
Duration time_of(Body body) {
  const auto start = Clock::now();
  body();
  return Clock::now() - start;
}

/// Memory that can be made to fault on any access.
class Guarded {
 public:
  explicit Guarded(std::size_t size)
      : size_(size),
        data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  ~Guarded() { munmap(data_, size_); }
  [[nodiscard]] Buffer buffer() const { return {data_, size_}; }
  void forbid() const { mprotect(data_, size_, PROT_NONE); }

 private:
  std::size_t size_;
  void* data_;
};

TEST_P(EveryTransport, EveryWaitEnds_ByItsDeadlineWhenANodeFreezes) {
  Pool pool = connect();
  const Bytes data = random_bytes(24_MiB, 1);
  Region region = filled(pool, "r", data);
  cluster->node(1).freeze();
  const Duration took = time_of([&] {
    EXPECT_ERROR(timed_out, "deadline passed", region.write(0, data, {.deadline = 300ms}).wait());
  });
  EXPECT_GE(took, 300ms);
  EXPECT_LT(took, 10s);
  Bytes copy(data.size());
  if (!is_two_sided(GetParam())) {
    region.read(0, copy).wait();  // Reads do not involve the node.
    EXPECT_TRUE(same(copy, data));
  } else {
    EXPECT_ERROR(timed_out, "cannot read 24 MiB", region.read(0, copy, {.deadline = 300ms}).wait());
  }
  cluster->node(1).resume();
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(EveryTransport, EveryWaitEnds_WhicheverLaneMeetsTheFrozenNode) {
  start(1);
  Pool pool = connect({.threads = 8});
  Region region = pool.create_scratch(16_MiB);
  cluster->add_node(1_GiB, "127.0.0.1:0", {"--ramp", "0"});
  region.grow(17_MiB);  // The tail goes to the emptier node.
  cluster->node(1).freeze();
  const Bytes data(16_MiB + 1);
  for (int round = 0; round < 5; ++round) {
    EXPECT_ERROR(timed_out, "deadline", region.write(0, data, {.deadline = 200ms}).wait());
  }
  cluster->node(1).resume();
}

TEST_P(EveryTransport, EveryWaitEnds_ByTheTimeoutHoweverManyWritesQueueUp) {
  start(1);
  Pool pool = connect({.timeout = 1s});
  Region region = pool.create("r", 1_MiB);
  cluster->node(0).freeze();
  const Bytes data(kBlock);
  std::vector<Transfer> writes(100);
  for (Transfer& write : writes) write = region.write(0, data);
  EXPECT_LT(time_of([&] {
              for (const Transfer& write : writes) {
                EXPECT_ERROR(timed_out, cluster->address(0) + " has not answered", write.wait());
              }
            }),
            20s);
  cluster->node(0).resume();
  region.write(0, data, {.deadline = 60s}).wait();
}

TEST_P(EveryTransport, EveryWaitEnds_NoSoonerThanAnExplicitDeadline) {
  start(1);
  Pool pool = connect({.timeout = 1s});
  Region region = pool.create("r", 1_MiB);
  cluster->node(0).freeze();
  const Bytes data = random_bytes(1_MiB, 1);
  const Transfer write = region.write(0, data, {.deadline = std::chrono::hours::max()});
  EXPECT_FALSE(write.wait_for(1500ms));
  EXPECT_ERROR(timed_out, "unfinished", region.flush(10ms));
  EXPECT_ERROR(timed_out, "behind an earlier write",
               region.write(0, data, {.deadline = 50ms}).wait());
  // Calls with the default deadline do not inherit its patience.
  EXPECT_ERROR(timed_out, "has not answered", region.write(0, data).wait());
  EXPECT_ERROR(timed_out, "has not answered", region.flush());
  cluster->node(0).resume();
  write.wait();
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(EveryTransport, EveryWaitEnds_ForAWriteThatIsAdmittedWhileNobodyWaits) {
  // On one CPU the canceller gets to the lane's wake-up call before the lane does.
  cpu_set_t before;
  cpu_set_t one;
  sched_getaffinity(0, sizeof before, &before);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  start(1);
  Pool pool = connect({.threads = 1});
  Region region = pool.create("r", kBlock);
  const Bytes data(kBlock);
  Notifier notifier;
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    std::this_thread::sleep_for(2ms);  // The lane goes back to sleep.
    const Transfer first = region.write(0, data, {.deadline = 1h});
    const Transfer second = region.write(0, data, {.deadline = 1h, .notifier = &notifier});
    first.cancel();
    pollfd readable{notifier.fd(), POLLIN, 0};
    EXPECT_EQ(poll(&readable, 1, 20'000), 1) << "round " << round;
    static_cast<void>(notifier.take());
  }
  sched_setaffinity(0, sizeof before, &before);
}

TEST_P(EveryTransport, EveryWaitEnds_AndThenNothingTouchesTheBuffer) {
  start(1);
  Pool pool = connect();
  Region region = pool.create("r", 32_MiB);
  const Guarded source(32_MiB);
  const Guarded destination(32_MiB);
  std::memset(source.buffer().data(), 7, 32_MiB);
  read_all(region);
  cluster->node(0).freeze();
  Notifier notifier;
  const Transfer write = region.write(0, source.buffer(), {.notifier = &notifier, .tag = 9});
  EXPECT_FALSE(write.wait_for(100ms));  // Long enough to leave half a frame in the socket.
  static_cast<void>(region.read(0, destination.buffer()).wait_for(1ms));
  write.cancel();
  source.forbid();
  destination.forbid();
  EXPECT_ERROR(cancelled, "cannot write", write.wait());
  pollfd readable{notifier.fd(), POLLIN, 0};
  EXPECT_EQ(poll(&readable, 1, 60'000), 1);
  EXPECT_THAT(notifier.take(), ::testing::ElementsAre(9));

  cluster->node(0).resume();
  EXPECT_ERROR(cancelled, "cannot write", region.flush());
  const Bytes landed = read_all(region);
  for (std::size_t at = 0; at < landed.size(); at += kBlock) {
    ASSERT_TRUE(landed[at] == std::byte{0} || landed[at] == std::byte{7});
    ASSERT_EQ(std::memcmp(&landed[at], &landed[at + 1], kBlock - 1), 0);
  }
  const Bytes data = random_bytes(32_MiB, 1);
  region.write(0, data).wait();
  EXPECT_TRUE(same(read_all(region), data));
}

TEST_P(EveryTransport, EveryWaitEnds_WhenANodeIsKilledInMidTransfer) {
  Pool pool = connect();
  Region region = pool.create("r", 24_MiB);
  cluster->node(2).freeze();
  const Bytes data(24_MiB);
  const Transfer write = region.write(0, data);
  EXPECT_FALSE(write.wait_for(100ms));
  cluster->node(2).kill();
  EXPECT_ERROR(unavailable, cluster->address(2), write.wait());
}

TEST_P(EveryTransport, EveryWaitEnds_ForControlRequestsToo) {
  start(1);
  Pool pool = connect({.timeout = 1s});
  filled(pool, "kept", Bytes(10));
  std::optional<Pool> brief = connect();
  cluster->node(0).freeze();
  EXPECT_ERROR(timed_out, "has not answered", pool.create("huge", 1_TiB));
  EXPECT_ERROR(timed_out, "deadline", pool.create("late", 1_MiB, {.deadline = 50ms}));
  EXPECT_ERROR(timed_out, "deadline", pool.open("kept", {.mode = Mode::write, .deadline = 50ms}));
  EXPECT_ERROR(timed_out, "deadline",
               brief->create("by a pool that then closes", 1, {.deadline = 50ms}));
  brief.reset();
  EXPECT_ERROR(timed_out, "cannot list", pool.list(50ms));
  EXPECT_ERROR(timed_out, "cannot connect", connect({.timeout = 100ms}));
  cluster->node(0).resume();

  // What timed out and then happened after all is undone.
  static_cast<void>(pool.status(60s));
  std::this_thread::sleep_for(500ms);
  EXPECT_TRUE(eventually([&] {
    const auto regions = pool.status(60s).regions;
    return regions.size() == 1 && !regions[0].has_writer;
  }));
}

TEST_P(EveryTransport, SilenceNeverDeletesNamedData_ASuspectedNodeComesBack) {
  Pool pool = connect();
  const Bytes data = random_bytes(6_MiB, 1);
  filled(pool, "r", data);
  filled(pool, "doomed", data);
  cluster->node(1).freeze();
  // This also goes round the frozen node before it is suspected.
  EXPECT_TRUE(same(read_all(filled(pool, "meanwhile", data)), data));
  ASSERT_TRUE(eventually([&] { return pool.list().back().health == Health::lost; }));
  pool.remove("doomed");
  pool.remove("meanwhile");
  cluster->node(1).resume();
  EXPECT_TRUE(eventually([&] { return pool.list().back().health == Health::healthy; }));
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
  // It frees what was removed or given up while it was away, and nothing else.
  EXPECT_TRUE(eventually([&] { return used_bytes(pool) == 6_MiB / kBlock * (kBlock + 48); }));
  EXPECT_TRUE(eventually([&] { return slab_memory(cluster->node(1).pid()) < 3_MiB; }));
}

TEST_P(EveryTransport, SilenceNeverDeletesNamedData_TransfersGoOnWhileTheCatalogIsAway) {
  start(1, 1_MiB, {"--lease-timeout", "3s", "--scratch-timeout", "3s"});
  Pool hog = connect();
  const Region full = hog.create("fills the catalog's node", 1_MiB / (kBlock + 48) * kBlock);
  cluster->add_node(64_MiB);
  Pool pool = farspan::connect(cluster->url(1), {.transport = GetParam()});
  Region named = pool.create("r", 4_MiB);
  Region scratch = pool.create_scratch(1_MiB);
  cluster->node(0).freeze();
  EXPECT_ERROR(unavailable, "the catalog is away", pool.open("r"));
  std::this_thread::sleep_for(1s);
  const Bytes data = random_bytes(4_MiB, 1);
  named.write(0, data).wait();
  EXPECT_TRUE(same(read_all(named), data));

  cluster->node(0).resume();
  std::this_thread::sleep_for(1500ms);
  scratch.refresh();  // Time that the catalog spent frozen counts against nobody.
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
}

TEST_P(EveryTransport, SilenceNeverDeletesNamedData_ARestartedCatalogIsNotBelieved) {
  start(2);
  Pool pool = connect();
  const Region region = pool.create("r", 8_MiB);
  const std::uint64_t held = slab_memory(cluster->node(1).pid());
  ASSERT_GE(held, 4_MiB);
  cluster->node(0).kill();
  const Node successor = serve({.memory = 1_MiB, .listen = cluster->address(0)});
  EXPECT_ERROR(unavailable, "holds another", farspan::connect(cluster->url(1)).list());
  farspan::connect(successor.url()).create("r", 1).close();
  EXPECT_ERROR(unavailable, "holds another", farspan::connect(cluster->url(1)).open("r"));
  std::this_thread::sleep_for(2500ms);
  EXPECT_EQ(slab_memory(cluster->node(1).pid()), held);
}

Duration cpu_time(pid_t process) {
  clockid_t clock{};
  timespec time{};
  EXPECT_EQ(clock_getcpuclockid(process, &clock), 0);
  EXPECT_EQ(clock_gettime(clock, &time), 0);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

TEST_P(EveryTransport, IdleClientAndNodeDoNotSpin) {
  start(1);
  Pool pool = connect();
  const Region region = filled(pool, "r", Bytes(4_MiB));
  read_range(region, 0, kBlock);
  const auto both = [&] { return cpu_time(getpid()) + cpu_time(cluster->node(0).pid()); };
  const Duration before = both();
  std::this_thread::sleep_for(2s);
  // A DPDK port wakes nobody, so both sides look at it every millisecond.
  EXPECT_LT(both() - before, GetParam() == Transport::dpdk ? 400ms : slowdown() * 100ms);
}

}  // namespace
}  // namespace farspan::test
