// A pool outlives the process that holds its catalog.

#include <fstream>

#include "pool/fixture.hpp"
#include "support/etcd.hpp"

namespace farspan::test {
namespace {

TEST_P(EveryTransport, TwoHostsWithTwoCopiesSurviveRestartsOfOneAtATime) {
  const TemporaryFolder state;
  start(0, 0, {"--drain-timeout", "10s"});
  cluster->add_node(64_MiB, "127.0.0.1:0", {"--zone", "a", "--state", state / "a"});
  cluster->add_node(64_MiB, "127.0.0.1:0", {"--zone", "b", "--state", state / "b"});
  Pool pool = connect();
  Region region = pool.create("r", 12_MiB, {"2x"});
  const Region reader = connect().open("r");
  Load load(region);
  for (const int signal : {SIGKILL, SIGTERM}) {
    for (const std::size_t host : {0, 1}) {
      cluster->node(host).wait(signal);
      // Only a catalog that was killed cannot let the writer go on with one copy.
      if (signal == SIGTERM || host != 0) load.await_progress();
      cluster->restart(host);
      ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(pool); }));
    }
  }
  const Bytes data = load.finish();
  EXPECT_TRUE(same(read_all(connect().open("r")), data));
  EXPECT_TRUE(eventually([&] { return read_all(reader) == data; }));
  pool.remove("r");
}

TEST(State, TheBuiltInCatalogResumesWithItsRegions) {
  const TemporaryFolder state;
  Cluster cluster(0);
  cluster.add_node(1_MiB, "127.0.0.1:0", {"--state", state / "host"});
  cluster.add_node(64_MiB, "127.0.0.1:0", {"--labels", "big"});
  const Bytes data = random_bytes(5_MiB, 1);
  connect(cluster.url()).create("r", data.size(), {.label = "big"}).write(0, data).wait();
  cluster.restart(0);
  Pool pool = connect(cluster.url());
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
  EXPECT_EQ(pool.list().at(0).health, Health::healthy);
  pool.remove("r");
  EXPECT_TRUE(eventually([&] { return slab_memory(cluster.node(1).pid()) == 0; }));
}

TEST(State, ANodeStaysOutOfAnotherPoolsCatalogAndKeepsItsData) {
  const TemporaryFolder state;
  Cluster cluster(0, 0, {"--node-timeout", "1s"});
  cluster.add_node(1_MiB, "127.0.0.1:0", {"--state", state / "host"});
  cluster.add_node(64_MiB, "127.0.0.1:0", {"--labels", "big"});
  const Bytes data = random_bytes(5_MiB, 1);
  connect(cluster.url()).create("r", data.size(), {.label = "big"}).write(0, data).wait();

  cluster.restart(0, {"--state", state / "fresh"});
  EXPECT_TRUE(eventually([&] {
    return throws(ErrorCode::unavailable, "it keeps its data",
                  [&] { connect(cluster.url(1)).open("r").close(); });
  }));
  std::this_thread::sleep_for(2s);
  EXPECT_EQ(connect(cluster.url()).status().nodes.size(), 1);

  cluster.restart(0);
  Pool pool = connect(cluster.url());
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
  EXPECT_TRUE(eventually([&] { return pool.node(cluster.address(1)).up; }));
}

TEST(State, AClientDoesNotTakeAnotherPoolForItsOwn) {
  const TemporaryFolder state;
  Cluster cluster(0, 0, {"--node-timeout", "1s"});
  cluster.add_node(1_MiB, "127.0.0.1:0", {"--state", state / "host"});
  for (int i = 0; i < 2; ++i) cluster.add_node(64_MiB, "127.0.0.1:0", {"--labels", "big"});
  Pool pool = connect(cluster.url());
  pool.create("r", 4_MiB, {"2x", "big"}).close();
  Region reader = pool.open("r");

  cluster.restart(0, {"--state", state / "fresh"});
  EXPECT_ERROR(unavailable, "", pool.list());
  EXPECT_ERROR(unavailable, "", reader.refresh());
  std::this_thread::sleep_for(2500ms);
  cluster.restart(0);

  cluster.node(1).freeze();
  const Bytes data = random_bytes(4_MiB, 1);
  connect(cluster.url()).open("r", kForWriting).write(0, data).wait();
  EXPECT_TRUE(eventually([&] { return read_all(reader) == data; }));
}

TEST_P(EveryTransport, AReaderLearnsOfANewCopyBeforeTheCatalogsHostStops) {
  const TemporaryFolder state;
  start(0, 0, {"--drain-timeout", "10s"});
  cluster->add_node(64_MiB, "127.0.0.1:0", {"--state", state / "a"});
  cluster->add_node(64_MiB);
  Pool pool = connect();
  const Bytes data = random_bytes(4_MiB, 1);
  pool.create("r", data.size(), {"2x"}).write(0, data).wait();
  const Region reader = connect({.timeout = 5s}).open("r");
  cluster->restart(1, {"--drain-timeout", "0"});
  ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(pool); }));
  cluster->node(0).wait(SIGTERM);
  EXPECT_TRUE(same(read_all(reader), data));
}

TEST(State, OfAnotherPoolOrDamagedIsRefusedAtTheStart) {
  const TemporaryFolder state;
  const Cluster other(1);
  ServeOptions options{.memory = 1_MiB, .listen = "127.0.0.1:0", .state = state / "s"};
  {
    const Node first = serve(options);
    EXPECT_ERROR(busy, "catalog.db", serve(options));
  }
  options.join = other.url();
  EXPECT_ERROR(invalid_argument, "this catalog holds another", serve(options));
  EXPECT_EQ(connect(other.url()).status().nodes.size(), 1);
  std::ofstream(state / "s/pool") << "rubbish";
  EXPECT_ERROR(invalid_argument, "does not hold a pool's id", serve(options));
  options.state = state / "s/pool/below";
  EXPECT_ERROR(invalid_argument, "cannot make the state folder", serve(options));
}

TEST_P(EveryTransport, APoolOnEtcdOutlivesItsLeaderAndTheNodeThatAClientWasGiven) {
  const Etcd etcd;
  start(4, 64_MiB, {"--etcd", etcd.urls(), "--node-timeout", std::to_string(1 + slowdown()) + "s"});
  Pool pool = connect();
  Region region = pool.create("r", 8_MiB, {"2+1"});
  Load load(region);
  etcd.member(etcd.leader()).kill();
  cluster->node(0).kill();
  ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(pool); }, 60s));
  const Bytes data = load.finish();
  region.close();
  pool.create("later", 1_MiB, {"2x"}).close();
  cluster->node(1).kill();
  EXPECT_TRUE(same(read_all(pool.open("r")), data));
  cluster.reset();
}

TEST_P(EveryTransport, SilenceNeverDeletesNamedData_WhileEtcdIsAwayTransfersGoOn) {
  const Etcd etcd({.members = 1});
  start(3, 64_MiB, {"--etcd", etcd.urls(), "--node-timeout", "2s", "--lease-timeout", "2s"});
  Pool pool = connect();
  Region region = pool.create("r", 8_MiB, {"2+1"});
  Load load(region);
  etcd.member(0).freeze();
  for (const auto end = Clock::now() + 4s; Clock::now() < end;) load.await_progress();
  etcd.member(0).resume();
  ASSERT_TRUE(eventually([&] { return is_whole_on_live_nodes(pool); }, 60s));
  const Bytes data = load.finish();
  EXPECT_TRUE(same(read_all(connect().open("r")), data));
  region.close();
  cluster.reset();
}

TEST(EtcdPool, TakesCertificatesAndKeepsPrefixesApart) {
  const Etcd etcd({.members = 1, .tls = true});
  const Certificates& files = etcd.certificates();
  ServeOptions options{.memory = 8_MiB,
                       .listen = "127.0.0.1:0",
                       .etcd = etcd.urls(),
                       .etcd_prefix = "/a/",
                       .etcd_ca = files.ca_file,
                       .etcd_cert = files.cert_file,
                       .etcd_key = files.key_file};
  const Node first = serve(options);
  const Node second = serve(options);
  options.etcd_prefix = "/b/";
  const Node apart = serve(options);
  connect(first.url()).create("r", 1, {"2x"}).close();
  EXPECT_EQ(connect(second.url()).list().size(), 1);
  EXPECT_EQ(connect(apart.url()).list().size(), 0);
  EXPECT_ERROR(invalid_argument, "give --etcd",
               serve({.memory = 1_MiB, .listen = "127.0.0.1:0", .join = first.url()}));
}

}  // namespace
}  // namespace farspan::test
