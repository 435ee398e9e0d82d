// Restarting every node in turn, each once the one before it is ready, fails no operation.

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <fstream>

#include "pool/fixture.hpp"

namespace farspan::test {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

/// The whole answer to GET /readyz, or nothing.
std::string ask_readyz(std::uint16_t port) {
  const Descriptor link(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  if (::connect(link.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return {};
  const std::string_view request = "GET /readyz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";
  send(link.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string answer;
  std::array<char, 1024> part{};
  for (ssize_t got = 0; (got = recv(link.get(), part.data(), part.size(), 0)) > 0;)
    answer.append(part.data(), got);
  return answer;
}

/// Repeats a step until it is destroyed. An error fails the test.
class Chore {
 public:
  explicit Chore(std::function<void(std::uint64_t)> step)
      : thread_([this, step = std::move(step)](const std::stop_token& stop) {
          for (; !stop.stop_requested(); ++rounds_, std::this_thread::sleep_for(5ms)) {
            try {
              step(rounds_);
            } catch (const Error& error) {
              ADD_FAILURE() << error.what();
              has_failed_ = true;
              return;
            }
          }
        }) {
    await_progress();
  }

  void await_progress() const {
    const std::uint64_t enough = rounds_ + 2;
    EXPECT_TRUE(eventually([&] { return rounds_ >= enough || has_failed_; }));
  }

 private:
  std::atomic<std::uint64_t> rounds_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::jthread thread_;
};

/// Nodes on etcd with a secret, each in a zone of its own, and a tenant.
class Rolling : public ::testing::Test {
 protected:
  Rolling() { std::ofstream(files_ / "secret") << "thirty-two bytes, or a few more than that\n"; }

  void start(int nodes) {
    for (int i = 0; i < nodes; ++i) add_node();
    const std::string secret = files_ / "secret";
    ConnectOptions options;
    options.secret_file = secret;
    std::ofstream(files_ / "token") << connect(cluster.url(), options).add_tenant("team") << '\n';
  }

  void add_node() {
    const std::string zone = fmt::format("z{}", probes_.size());
    const std::string metrics = fmt::format("127.0.0.1:{}", probes_.emplace_back().number);
    cluster.add_node(64_MiB, fmt::format("127.0.0.1:{}", ports_.emplace_back().number),
                     {"--zone", zone, "--labels", "usual", "--metrics", metrics});
    EXPECT_TRUE(becomes_ready(probes_.size() - 1));
  }

  /// It is given all the nodes, as a job that starts while one is away must be.
  Pool tenant(Transport transport = Transport::tcp) {
    std::string url = cluster.url();
    for (std::size_t i = 1; i < probes_.size(); ++i) url += "," + cluster.address(i);
    ConnectOptions options;
    options.token_file = files_ / "token";
    options.transport = transport;
    options.threads = 1;
    options.timeout = 60s;
    return connect(url, options);
  }

  void restart(std::size_t node, const std::vector<std::string>& flags = {}) {
    EXPECT_EQ(cluster.node(node).wait(SIGTERM), 0);
    cluster.restart(node, flags);
  }

  /// Spares the end of the test the handing over of stores.
  void stop_all() {
    for (std::size_t i = 0; i < probes_.size(); ++i) cluster.node(i).kill();
  }

  std::string readyz(std::size_t node) { return ask_readyz(probes_.at(node).number); }
  bool becomes_ready(std::size_t node) {
    return eventually([&] { return readyz(node).starts_with("HTTP/1.1 200"); }, 60s);
  }

 private:
  const TemporaryFolder files_;
  const Etcd etcd_{{.members = 1}};
  std::deque<ReservedPort> ports_;
  std::deque<ReservedPort> probes_;

 protected:
  Cluster cluster{0,
                  0,
                  {"--etcd", etcd_.urls(), "--secret-file", files_ / "secret", "--threads", "1",
                   "--drain-timeout", "60s"}};
};

/// A region's whole life.
void make_use_and_remove(Pool& pool, Redundancy redundancy, std::uint64_t round) {
  const std::string name = fmt::format("brief-{}", round);
  const Bytes data = random_bytes(300_KiB, round);
  pool.create(name, data.size(), {redundancy}).close();
  pool.open(name, kForWriting).write(0, data).wait();
  EXPECT_TRUE(same(read_all(pool.open(name)), data));
  pool.remove(name);
}

/// A miss is no failure: a node that comes back has none of the keys that are its own again.
void put_and_get(Store& store, std::uint64_t round, std::atomic<std::uint64_t>& hits) {
  const auto value = [](std::uint64_t key) {
    return random_bytes(key % 2 == 0 ? 99 : 20_KiB, key);
  };
  const Bytes fresh = value(round);
  store.put(std::to_string(round), fresh);
  for (const std::uint64_t key : {round, round / 2}) {
    Bytes found(value(key).size());
    if (!store.get(std::to_string(key), found)) continue;
    EXPECT_TRUE(same(found, value(key)));
    ++hits;
  }
}

TEST_F(Rolling, WithASpareNodeNoOperationFails) {
  start(3);
  Pool pool = tenant();
  Pool local = tenant(Transport::shm);
  Region bare = pool.create("bare", 4_MiB);
  Region copied = local.create("copied", 4_MiB, {"2x"});
  const Bytes fixed = random_bytes(3_MiB, 1);
  pool.create("fixed", fixed.size()).write(0, fixed).wait();
  const Region reader = local.open("fixed");
  Store store = pool.store("kv");
  std::atomic<std::uint64_t> hits = 0;
  {
    Load on_bare(bare);
    Load on_copied(copied);
    const Chore reads([&](auto) { EXPECT_TRUE(same(read_all(reader), fixed)); });
    const Chore jobs([&](std::uint64_t round) {
      Pool fresh = tenant();
      make_use_and_remove(round % 4 < 2 ? pool : fresh, round % 2 == 0 ? "none" : "2x", round);
    });
    const Chore keys([&](std::uint64_t round) { put_and_get(store, round, hits); });
    for (std::size_t node = 0; node < 3; ++node) {
      restart(node);
      ASSERT_TRUE(becomes_ready(node));
    }
    for (const Chore* chore : {&reads, &jobs, &keys}) chore->await_progress();
    const Bytes in_bare = on_bare.finish();
    const Bytes in_copied = on_copied.finish();
    EXPECT_TRUE(same(read_all(tenant().open("bare")), in_bare));
    EXPECT_TRUE(same(read_all(tenant().open("copied")), in_copied));
  }
  EXPECT_GT(hits, 0);
  for (const RegionInfo& region : pool.list()) EXPECT_EQ(region.health, Health::healthy);
  bare.close();
  copied.close();
  stop_all();
}

TEST_F(Rolling, InATwoHostPoolReadinessWaitsForRepairAndNoOperationFails) {
  start(2);
  Pool pool = tenant();
  Region region = pool.create("busy", 2_MiB, {"2x"});
  const Bytes fixed = random_bytes(2_MiB, 1);
  pool.create("fixed", fixed.size(), {"2x"}).write(0, fixed).wait();
  const Region reader = tenant(Transport::shm).open("fixed");
  Store store = pool.store("kv", {.copies = 2});
  std::atomic<std::uint64_t> hits = 0;
  {
    Load load(region);
    const Chore reads([&](auto) { EXPECT_TRUE(same(read_all(reader), fixed)); });
    // One host cannot take a new region of two copies.
    const Chore jobs([&](std::uint64_t round) { make_use_and_remove(pool, "none", round); });
    const Chore keys([&](std::uint64_t round) { put_and_get(store, round, hits); });
    for (std::size_t node = 0; node < 2; ++node) {
      restart(node, {"--repair-rate", "2MiB"});
      ASSERT_TRUE(becomes_ready(node));
      for (const RegionInfo& info : pool.list()) {
        EXPECT_TRUE(info.name.starts_with("brief") || info.health == Health::healthy)
            << info.name << ": " << info.problem;
      }
    }
    for (const Chore* chore : {&reads, &jobs, &keys}) chore->await_progress();
    const Bytes data = load.finish();
    EXPECT_TRUE(same(read_all(tenant().open("busy")), data));
  }
  EXPECT_GT(hits, 0);
  region.close();
  stop_all();
}

TEST_F(Rolling, ANodeThatHoldsNothingStillLetsAStoresClientsHearThatItLeaves) {
  start(2);
  Store store = tenant().store("kv");
  {
    const Chore keys([&](std::uint64_t round) {
      for (std::uint64_t key = 0; key < 8; ++key)
        EXPECT_FALSE(store.size_of(fmt::format("{}-{}", round, key)));
    });
    EXPECT_EQ(cluster.node(1).wait(SIGTERM), 0);
    keys.await_progress();
  }
  stop_all();
}

TEST_F(Rolling, OnlyTheRestartedNodeIsUnreadyWhileARepairRuns) {
  start(2);
  Pool pool = tenant();
  pool.create("r", 60_MiB, {"2x"}).close();
  restart(1, {"--repair-rate", "1MiB"});
  EXPECT_THAT(readyz(1), HasSubstr("being rebuilt"));
  ASSERT_TRUE(eventually([&] { return pool.node(cluster.address(1)).slabs != 0; }));
  EXPECT_THAT(readyz(1), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("being rebuilt")));
  EXPECT_THAT(readyz(0), StartsWith("HTTP/1.1 200"));
  pool.remove("r");
  EXPECT_TRUE(becomes_ready(1));
}

TEST_F(Rolling, ANodeThatCannotTakeBackTheSecondCopyStaysUnready) {
  start(2);
  Pool pool = tenant();
  pool.create("r", 8_MiB, {"2x", "usual"}).close();
  restart(1, {"--labels", "other"});
  EXPECT_THAT(readyz(1), HasSubstr("no piece to spare"));
  // A writer takes the old copy out of the record.
  pool.open("r", kForWriting).close();
  restart(1, {"--memory", "4MiB"});
  EXPECT_THAT(readyz(1), HasSubstr("no piece to spare"));
  restart(1);
  EXPECT_TRUE(becomes_ready(1));
  EXPECT_EQ(pool.list().at(0).health, Health::healthy);
}

TEST_F(Rolling, RegionsThatNoRepairCanHelpKeepNoNodeUnready) {
  start(4);
  Pool pool = tenant();
  cluster.restart(2, {"--labels", "usual,far"});
  cluster.restart(3, {"--labels", "usual,far,doomed", "--node-timeout", "2s"});
  pool.create("degraded", 1_MiB, {"2x", "far"}).close();
  pool.create("lost", 1_MiB, {"none", "doomed"}).close();
  cluster.node(3).kill();
  ASSERT_TRUE(eventually([&] { return pool.list().at(1).health == Health::lost; }));
  restart(0);
  EXPECT_THAT(readyz(0), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(pool.list().at(0).health, Health::degraded);
}

}  // namespace
}  // namespace farspan::test
