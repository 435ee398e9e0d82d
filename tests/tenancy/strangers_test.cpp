// Connections that send junk, nothing, or a byte at a time.

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <future>
#include <list>

#include "tenancy/lines.hpp"
#include "transport/connection.hpp"

namespace farspan::test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kKeepsFreedMemory = true;
#else
constexpr bool kKeepsFreedMemory = false;
#endif

bool has_been_closed(int socket) {
  pollfd state{socket, POLLRDHUP, 0};
  return poll(&state, 1, 0) == 1;
}

std::uint64_t own_memory(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  std::uint64_t kib = 0;
  for (std::string word; status >> word && word != "RssAnon:";) {
  }
  EXPECT_TRUE(status >> kib);
  return kib * 1_KiB;
}

/// The first message of a handshake, with a key that no node has.
std::string tls_opening() {
  const transport::Tls tls(protocol::Credential{{protocol::Role::tenant, std::string(63, 'a')}});
  return std::string(transport::text_of({tls.output.data(), tls.output.size()}));
}

std::string longest_hello() {
  const std::uint32_t size = max_payload_bytes(protocol::Type::hello);
  return raw_text(protocol::Header{.type = protocol::Type::hello, .payload_bytes = size}) +
         std::string(size, ' ');
}

class Strangers : public TenantLines {
 protected:
  void SetUp() override {
    start(1, 8_MiB, {"--threads", "1"});
    pool = tenant("ann");
    filled(*pool, "r", data);
    node = dial("ann").greeting.node;
  }

  [[nodiscard]] Line stranger() const {
    return Line(GetParam() == Transport::shm ? transport::local_address(node)
                                             : socket_address(cluster->address(0)));
  }

  /// On old connections and on new ones.
  void expect_served() {
    EXPECT_TRUE(same(read_all(pool->open("r")), data));
    Line line = dial("ann");
    EXPECT_EQ(record_of(line, "r").size, data.size());
  }

  const Bytes data = random_bytes(100_KiB, 1);
  std::optional<Pool> pool;
  std::uint64_t node = 0;
};

INSTANTIATE_TEST_SUITE_P(, Strangers, ::testing::Values(Transport::shm, Transport::tcp),
                         ::testing::PrintToStringParamName());

TEST_P(Strangers, JunkEndsAConnection) {
  std::string pings;
  for (int i = 0; i < 1000; ++i) pings += raw_text(protocol::Header{.type = protocol::Type::ping});
  const std::string junk(transport::text_of(random_bytes(5000, 2)));
  for (const std::string& bytes :
       {junk, "\x16" + junk, tls_opening(), tls_opening().substr(0, 20) + junk, pings}) {
    Line line = stranger();
    line.send(bytes);
    EXPECT_LT(line.rest().size(), 1000);
  }
  expect_served();
}

TEST_P(Strangers, AreBoundedInNumberAndMemory) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  const std::string hello = longest_hello();
  const std::vector<std::string> openings{"", hello.substr(0, hello.size() - 1),
                                          tls_opening().substr(0, 100),
                                          // A record with the start of a message of 128 KiB.
                                          std::string("\x16\x03\x01\x00\x04\x01\x02\x00\x00", 9)};
  const std::uint64_t before = own_memory(cluster->node(0).pid());
  std::list<Line> lines;
  for (std::size_t i = 0; i < 1600; ++i)
    lines.emplace_back(stranger()).send(openings[i % openings.size()]);
  // The node has taken all of them by then.
  expect_served();
  const auto is_open = [](const Line& line) { return !has_been_closed(line.fd()); };
  EXPECT_LE(std::count_if(lines.begin(), lines.end(), is_open), 1024);
  EXPECT_FALSE(is_open(lines.front()));
  EXPECT_TRUE(kKeepsFreedMemory || own_memory(cluster->node(0).pid()) < before + 32_MiB)
      << own_memory(cluster->node(0).pid()) - before;
}

TEST_P(TenantsOnTcp, StrangersThatSayNothingOrAByteAtATimeRunOutOfTime) {
  start(1);
  const Bytes data = random_bytes(kBlock, 3);
  Pool pool = tenant("ann");
  const Region region = filled(pool, "r", data);
  const auto tcp = socket_address(cluster->address(0));
  Line idle(tcp, protocol::Credential::read_token(folder / "ann"));
  std::list<std::pair<Line, std::string>> strangers;
  for (const auto& address : {tcp, transport::local_address(idle.greeting.node)}) {
    for (const std::string& script : {std::string(), longest_hello(), tls_opening()})
      strangers.emplace_back(Line(address), script);
  }
  for (std::size_t at = 0; !strangers.empty(); ++at, std::this_thread::sleep_for(250ms)) {
    ASSERT_LT(at + 1, tls_opening().size()) << "they are still connected";
    for (auto& [line, script] : strangers) line.send(script.substr(std::min(at, script.size()), 1));
    strangers.remove_if([](const auto& each) { return has_been_closed(each.first.fd()); });
    EXPECT_TRUE(same(read_all(region), data));
  }
  EXPECT_EQ(idle.call({.type = protocol::Type::ping}), "");
}

TEST(SlowRequests, EndTheirConnectionAfterAMinuteAndSilenceBetweenThemDoesNot) {
  struct Mute : transport::Handler {
    void on_request(transport::Connection& /*connection*/, const protocol::Header& /*request*/,
                    transport::Bytes /*payload*/) override {}
  };
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Descriptor own(ends[0]);
  const transport::Connection::Identity identity{1, "node"};
  transport::Uplink uplink(0);
  transport::Shares shares;
  std::atomic<std::uint64_t> refusals = 0;
  std::shared_ptr<transport::Connection> connection;
  transport::Loop loop("test", {});
  const auto on_loop = [&](const std::function<void()>& task) {
    const auto job = std::make_shared<std::packaged_task<void()>>(task);
    std::future<void> done = job->get_future();
    loop.post([job] { (*job)(); });
    done.get();
  };
  const auto let_pass = [&](Duration time) {
    on_loop([&] {
      for (auto left = time / transport::Connection::kSweepPeriod; left > 0; --left)
        connection->sweep();
    });
  };
  // Returns once the node has read it all.
  const auto say = [&](const std::string& bytes) {
    EXPECT_EQ(send(own.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    char next = 0;
    EXPECT_TRUE(eventually([&] { return recv(ends[1], &next, 1, MSG_PEEK) < 0; }));
  };
  on_loop([&] {
    connection = std::make_shared<transport::Connection>(
        transport::Connection::Surroundings{loop, identity, uplink, shares, refusals},
        Descriptor(ends[1]), true, std::make_unique<Mute>(), [](transport::Connection&) {});
  });
  say(raw_text(protocol::Header{.type = protocol::Type::hello, .payload_bytes = 2}) + "{}");
  let_pass(1h);
  const std::string ping = raw_text(protocol::Header{.type = protocol::Type::ping});
  for (std::size_t at = 0; at < 3; ++at) {
    EXPECT_FALSE(has_been_closed(own.get()));
    say(ping.substr(at, 1));
    let_pass(25s);
  }
  EXPECT_TRUE(has_been_closed(own.get()));
  on_loop([&] { connection.reset(); });
}

}  // namespace
}  // namespace farspan::test
