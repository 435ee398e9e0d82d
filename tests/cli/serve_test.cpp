#include <sys/resource.h>

#include <csignal>

#include "cli/shell.hpp"
#include "farspan/pool.hpp"

namespace farspan::test {
namespace {

class Serve : public Shell {
 protected:
  static constexpr const char* kServe = "exec farspan serve --listen 127.0.0.1:0 --memory 8MiB ";

  /// The URL in the job's ready line.
  static std::string await_ready(const Job& job) {
    EXPECT_TRUE(eventually([&] { return job.out().ends_with('\n'); }));
    const std::string line = job.out();
    EXPECT_THAT(line, ::testing::MatchesRegex("ready farspan://127\\.0\\.0\\.1:[1-9][0-9]*\n"));
    return line.substr(6, line.size() - 7);
  }
};

TEST_F(Serve, ServesOnceReadyAndStopsCleanlyOnASignal) {
  for (const int signal : {SIGTERM, SIGINT}) {
    const auto node = start(kServe);
    const PoolStatus status = connect(await_ready(*node)).status();
    ASSERT_EQ(status.nodes.size(), 1U);
    EXPECT_EQ(status.nodes[0].memory_bytes, 8_MiB);
    const Outcome outcome = node->finish(signal);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("info: stopping on SIG"));
  }
}

TEST_F(Serve, NamesWhatItCouldNotMoveWhenItStops) {
  Pool pool = connect(start_pool(1, 8_MiB).url());
  const auto node = start(std::string(kServe) + "--join $FARSPAN_POOL --labels here");
  await_ready(*node);
  pool.create("moves", 2_MiB).close();
  pool.create("copied", 1_MiB, {"2x"}).close();
  pool.create("confined", 1_MiB, {.label = "here"}).close();
  const Outcome outcome = node->finish(SIGTERM);
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr(R"(region "confined" could not be moved: it is lost)"));
  EXPECT_THAT(outcome.err, HasSubstr(R"(region "copied" could not be moved: it stays readable)"));
  EXPECT_THAT(outcome.err, ::testing::Not(HasSubstr("\"moves\"")));
  EXPECT_EQ(pool.list().at(2).health, Health::healthy);
}

TEST_F(Serve, StopsMovingSlabsAtItsTimeoutOrASecondSignal) {
  Cluster& cluster = start_pool(1, 8_MiB);
  Pool pool = connect(cluster.url());
  const std::size_t target =
      cluster.add_node(8_MiB, "127.0.0.1:0", {"--labels", "here", "--node-timeout", "1h"});
  for (const std::string timeout : {"1s", "1h"}) {
    const auto node =
        start(kServe + ("--join $FARSPAN_POOL --labels here --drain-timeout " + timeout));
    await_ready(*node);
    pool.create(timeout, 2_MiB, {.label = "here"}).close();
    cluster.node(target).freeze();
    if (timeout == "1h") kill(node->pid(), SIGINT);
    const Outcome outcome = node->finish(SIGTERM);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(timeout + "\" could not be moved: it is lost"));
    cluster.node(target).resume();
  }
}

TEST_F(Serve, DoesNotWaitForACatalogThatHasEnded) {
  for (const bool is_together : {true, false}) {
    const auto host = start(kServe);
    const std::string url = await_ready(*host);
    const auto member = start(kServe + ("--labels here --drain-timeout 1h --join " + url));
    await_ready(*member);
    connect(url).create("r", 2_MiB, {.label = "here"}).close();
    // With a node that could take its slabs, but for the catalog.
    const auto heir = start(kServe + ("--labels here --node-timeout 1h --join " + url));
    await_ready(*heir);
    kill(heir->pid(), SIGSTOP);
    if (is_together) kill(member->pid(), SIGTERM);
    EXPECT_THAT(host->finish(SIGTERM).err, HasSubstr("the pool ends with it"));
    const Outcome outcome = member->finish(is_together ? 0 : SIGTERM);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("the pool has ended"));
    EXPECT_THAT(outcome.err, HasSubstr("could not be moved: it is lost"));
  }
}

TEST_F(Serve, RefusesSettingsThatContradictEachOther) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--etcd 127.0.0.1:1 --join 127.0.0.1:1", "left out with etcd"},
      {"--etcd 127.0.0.1:1 --etcd-cert c.pem", "together with etcd-key"},
      {"--zone 'a b'", "zone"},
      {"--labels a,,b", "labels"},
      {"--repair-rate 100", "a bare number is bytes"}};
  for (const auto& [flags, complaint] : cases)
    EXPECT_TRUE(fails(run(kServe + flags), 2, complaint));
  const ClosedPort port;
  EXPECT_TRUE(fails(run(kServe + ("--etcd " + port.address())), 1, port.address()));
}

TEST_F(Serve, TakesItsSettingsFromVariables) {
  const auto node = start(R"(
    export FARSPAN_LISTEN=127.0.0.1:0 FARSPAN_MEMORY='2 MB' FARSPAN_LOG_LEVEL=error
    exec farspan serve)");
  EXPECT_EQ(connect(await_ready(*node)).status().nodes.at(0).memory_bytes, 2'000'000U);
  EXPECT_EQ(node->finish(SIGTERM).err, "");
}

TEST_F(Serve, RaisesItsLimitOnOpenFiles) {
  const auto node = start(std::string("ulimit -Sn 64; ") + kServe);
  await_ready(*node);
  rlimit limit{};
  ASSERT_EQ(prlimit(node->pid(), RLIMIT_NOFILE, nullptr, &limit), 0);
  EXPECT_EQ(limit.rlim_cur, limit.rlim_max);
}

TEST_F(Serve, SurvivesOutputThatIsClosedOrThatNobodyReads) {
  const Pool pool = connect(start_pool(1).url());
  const std::string join = std::string(kServe) + "--join $FARSPAN_POOL ";
  const auto closed = start(join + "<&- >&- 2>&-");
  const auto unread = start("mkfifo pipe; exec 3<>pipe >pipe 2>&1 3<&-; " + join);
  ASSERT_TRUE(eventually([&] { return pool.status().nodes.size() == 3; }));
  EXPECT_EQ(closed->finish(SIGTERM).status, 0);
  EXPECT_EQ(unread->finish(SIGTERM).status, 0);
}

TEST_F(Serve, NeedsASensibleAmountOfMemory) {
  const std::string serve = "farspan serve --listen 127.0.0.1:0 ";
  EXPECT_TRUE(fails(run(serve), 2, "--memory"));
  EXPECT_TRUE(fails(run(serve + "--memory 8"), 2, "a bare number is bytes"));
  const Outcome outcome = run(serve + "--memory 1PiB");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("1 PiB"));
}

TEST_F(Serve, RefusesAnAddressOtherThanLoopbackUnlessInsecure) {
  const std::string serve = "farspan serve --memory 8MiB --listen 0.0.0.0:0 ";
  EXPECT_TRUE(fails(run(serve), 2, "--insecure"));
  EXPECT_TRUE(fails(run("FARSPAN_INSECURE=1 " + serve + "--insecure=false"), 2, "--insecure"));
}

TEST_F(Serve, NamesAnAddressThatIsTakenOrMalformed) {
  const std::string taken = start_pool(1).address(0);
  EXPECT_TRUE(fails(run("farspan serve --memory 8MiB --listen " + taken), 1, taken));
  EXPECT_TRUE(fails(run("farspan serve --memory 8MiB --listen 127.0.0.1:70000"), 2, "70000"));
}

TEST_F(Serve, WaitsForEtcdAndStaysOffLoopbackIfOtherNodesAreElsewhere) {
  write("hosts.sh", R"(set -e
    mount -t tmpfs none /run
    ip link set lo up
    ip netns add far
    ip link add near type veth peer name far netns far
    ip address add 192.0.2.1/24 dev near && ip link set near up
    for step in 'address add 192.0.2.2/24 dev far' 'link set far up' 'link set lo up'; do
      ip -n far $step
    done
    serve='farspan serve --memory 8MiB --etcd 192.0.2.1'
    $serve --listen 192.0.2.1 --insecure >/dev/null 2>log &
    until grep -q 'trying for' log; do sleep 0.05; done
    etcd --listen-client-urls http://192.0.2.1:2379 --advertise-client-urls http://192.0.2.1:2379 \
      --heartbeat-interval 10 --election-timeout 100 &>/dev/null &
    farspan status --pool 192.0.2.1 --wait-for-nodes 1 >/dev/null
    timeout 20 ip netns exec far $serve)");
  EXPECT_TRUE(fails(run("PATH=$PATH:/usr/sbin unshare --map-root-user --net --mount --pid --fork "
                        "--mount-proc bash hosts.sh"),
                    2, "could not reach this node on loopback; add --listen"));
}

TEST_F(Serve, FailsIfThePoolToJoinIsUnreachable) {
  const ClosedPort port;
  EXPECT_TRUE(fails(run(kServe + ("--join farspan://" + port.address())), 1, port.address()));
}

}  // namespace
}  // namespace farspan::test
