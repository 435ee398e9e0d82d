// Whose turn it is. bench/sharing measures what comes of it.

#include "transport/shares.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <deque>
#include <future>
#include <thread>

#include "tenancy/fixture.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

using transport::Sharer;
using transport::Shares;

/// Each claim always wants more. Returns how many slices each has had.
std::vector<int> contend(std::deque<Shares::Claim>& claims, int slices) {
  std::vector<int> had(claims.size());
  for (std::size_t turn = 0; slices != 0; turn = (turn + 1) % claims.size()) {
    if (claims[turn].ask(false)) continue;
    claims[turn].charge(256_KiB);
    claims[turn].set_waiting(true);
    ++had[turn];
    --slices;
  }
  for (Shares::Claim& claim : claims) claim.set_waiting(false);
  return had;
}

TEST(Shares, GoByWeightAndNotByTheNumberOfConnections) {
  Shares shares;
  const Sharer heavy{3};
  const Sharer light{1};
  std::deque<Shares::Claim> claims;
  claims.emplace_back(shares, heavy);
  for (int i = 0; i < 5; ++i) claims.emplace_back(shares, light);
  EXPECT_NEAR(contend(claims, 4000)[0], 3000, 10);
}

TEST(Shares, OneThatWasIdleHasLostNothingAndSavedLittle) {
  Shares shares;
  const Sharer busy;
  const Sharer idle;
  std::deque<Shares::Claim> claims;
  claims.emplace_back(shares, busy);
  Shares::Claim resting(shares, idle);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_FALSE(claims[0].ask(false));
    claims[0].charge(256_KiB);
  }
  claims[0].set_waiting(true);
  EXPECT_FALSE(resting.ask(true));
  EXPECT_TRUE(resting.is_behind());
  EXPECT_FALSE(claims[0].is_behind());
  claims.emplace_back(shares, idle);
  EXPECT_NEAR(contend(claims, 100)[1], 52, 3);
  EXPECT_FALSE(resting.is_behind());
}

TEST(Shares, ALinkThatIsPaidForMakesOthersWait) {
  Shares link(1_MiB);
  const Sharer one;
  const Sharer other;
  Shares::Claim first(link, one);
  Shares::Claim second(link, other);
  ASSERT_FALSE(first.ask(false));
  first.charge(100_MiB);
  for (const bool is_small : {false, true})
    EXPECT_GT(second.ask(is_small).value_or(Clock::now()), Clock::now() + 50s);
}

TEST(Shares, ATurnIsKeptForOneThatIsLateButNotForOneThatStaysAway) {
  Shares link(1_GiB);
  const Sharer one;
  const Sharer other;
  Shares::Claim served(link, one);
  Shares::Claim next(link, other);
  ASSERT_FALSE(served.ask(false));
  served.charge(64_KiB);
  next.set_waiting(true);
  std::this_thread::sleep_for(5ms);
  EXPECT_TRUE(served.ask(false));
  EXPECT_FALSE(served.ask(false));
}

TEST(Shares, ASendersWindowIsNarrowOnlyWhileTheLinkIsContested) {
  const Descriptor listener =
      transport::listen_on(transport::resolve({"127.0.0.1", 0}, 1s).front());
  const transport::SocketAddress address = transport::bound_address(listener.get());
  const Descriptor sender(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int segment = 1400;
  ASSERT_EQ(setsockopt(sender.get(), IPPROTO_TCP, TCP_MAXSEG, &segment, sizeof segment), 0);
  ASSERT_EQ(connect(sender.get(), address.get(), address.size), 0);
  const Descriptor receiver(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const int buffer = 1_MiB;
  ASSERT_EQ(setsockopt(receiver.get(), SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer), 0);
  const auto window = [&] {
    int bytes = 0;
    socklen_t size = sizeof bytes;
    EXPECT_EQ(getsockopt(receiver.get(), IPPROTO_TCP, TCP_WINDOW_CLAMP, &bytes, &size), 0);
    return bytes;
  };

  transport::Loop loop("test", 0s);
  loop.stop();
  transport::Uplink uplink(100_KiB);
  Shares thread;
  const Sharer own;
  const Sharer other;
  transport::Pacer pacer(loop, uplink, receiver.get(), thread, own, [] {});
  const int at_first = window();
  pacer.begin_turn();
  EXPECT_EQ(window(), at_first);
  ASSERT_TRUE(uplink.is_contested(other));
  pacer.begin_turn();
  EXPECT_EQ(window(), 32_KiB);

  // As when the kernel tunes the buffer.
  transport::widen_window(receiver.get());
  pacer.charge(transport::Uplink::Way::in, 1_MiB);
  pacer.begin_turn();
  EXPECT_EQ(window(), 32_KiB);

  EXPECT_TRUE(eventually([&] {
    pacer.begin_turn();
    return window() >= at_first;
  }));
}

using TenantsOnALink = Tenants;

INSTANTIATE_TEST_SUITE_P(, TenantsOnALink, ::testing::Values(every_transport().back()),
                         ::testing::PrintToStringParamName());

/// A link so slow that it is the limit on any machine, and so the node decides who moves what.
TEST_P(TenantsOnALink, AContestedLinkCarriesEachTenantsBytesByWeight) {
  start(1, 64_MiB, {"--bandwidth", slowdown() == 1 ? "8MiB" : "1MiB"});
  const Bytes data = random_bytes(1_MiB, 1);
  std::array pools{tenant("ann", {.weight = 3}), tenant("bob")};
  std::array regions{filled(pools[0], "r", data), filled(pools[1], "r", data)};
  for (const Mode mode : {Mode::read, Mode::write}) {
    std::array<std::atomic<int>, 2> done{};
    const auto work = [&](std::size_t who) {
      constexpr std::size_t kSize = 64_KiB;
      std::deque<Transfer> ring;
      Bytes back(data.size());
      for (std::size_t at = 0; done[0] + done[1] < 240; at = (at + kSize) % data.size()) {
        ring.push_back(mode == Mode::read ? regions.at(who).read(at, {back.data() + at, kSize})
                                          : regions.at(who).write(at, {data.data() + at, kSize}));
        if (ring.size() < 12) continue;
        ring.front().wait();
        ring.pop_front();
        ++done.at(who);
      }
      for (const Transfer& transfer : ring) transfer.wait();
      EXPECT_TRUE(mode != Mode::read || same(back, data));
    };
    const auto other = std::async(std::launch::async, work, 1);
    work(0);
    other.wait();
    EXPECT_NEAR(done[0], 180, 30) << (mode == Mode::read ? "reading" : "writing");
  }
}

}  // namespace
}  // namespace farspan::test
