// A node behind a relay that damages or cuts its connections, as a bad network would.

#include <fcntl.h>
#include <poll.h>

#include <atomic>
#include <cstring>
#include <list>
#include <numeric>
#include <tuple>

#include "pool/fixture.hpp"
#include "transport/socket.hpp"

namespace farspan::test {
namespace {

class ThroughARelay : public ::testing::Test {
 protected:
  ThroughARelay() {
    thread_ = std::thread([this] {
      while (!is_over_) relay();
    });
  }
  ~ThroughARelay() override {
    is_over_ = true;
    thread_.join();
  }

  Pool connect() {
    return farspan::connect(address_, {.transport = Transport::tcp, .timeout = 60s, .threads = 1});
  }

  /// Each counts down the bytes that pass, and strikes once at zero.
  std::atomic<std::int64_t> flip_reply_after{-1};
  std::atomic<std::int64_t> flip_request_after{-1};
  std::atomic<std::int64_t> cut_after{-1};
  /// The same bit of every read reply for one block.
  std::atomic<bool> flips_every_block{false};
  /// Makes this number huge wherever a reply has it.
  std::atomic<std::uint64_t> inflates{0};

 private:
  struct Pair {
    Descriptor client;
    Descriptor node;
  };

  static transport::SocketAddress resolve(const std::string& address) {
    return transport::resolve(transport::HostPort::parse(address), 1s).front();
  }

  static std::optional<std::size_t> strikes(std::atomic<std::int64_t>& countdown,
                                            std::int64_t size) {
    const std::int64_t left = countdown;
    if (left < 0) return std::nullopt;
    countdown = left - size;
    return left < size ? std::optional<std::size_t>(left) : std::nullopt;
  }

  void relay() {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
    for (const Pair& pair : pairs_) {
      for (const int fd : {pair.client.get(), pair.node.get()}) watched.push_back({fd, POLLIN, 0});
    }
    poll(watched.data(), watched.size(), 20);
    pairs_.remove_if([this](const Pair& pair) {
      return !pass(pair.client, pair.node, false) || !pass(pair.node, pair.client, true);
    });
    if (is_cutting_) pairs_.clear();
    is_cutting_ = false;
    if (Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); client) {
      Descriptor node = transport::open_socket(target_);
      fcntl(node.get(), F_SETFL, 0);
      EXPECT_EQ(::connect(node.get(), target_.get(), target_.size), 0);
      pairs_.push_back({std::move(client), std::move(node)});
    }
  }

  bool pass(const Descriptor& from, const Descriptor& to, bool is_reply) {
    const ssize_t got = recv(from.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    if (const auto at = strikes(is_reply ? flip_reply_after : flip_request_after, got)) {
      buffer_[*at] ^= std::byte{1};
    }
    if (is_reply && flips_every_block && got > 4000) buffer_[2000] ^= std::byte{1};
    if (const std::uint64_t number = inflates; is_reply && number != 0) {
      if (void* at = memmem(buffer_.data(), got, &number, sizeof number))
        static_cast<std::byte*>(at)[sizeof number - 1] = std::byte{0x40};
    }
    is_cutting_ |= strikes(cut_after, got).has_value();
    return !is_cutting_ && send(to.get(), buffer_.data(), got, MSG_NOSIGNAL) == got;
  }

  const Descriptor listener_ = transport::listen_on(resolve("127.0.0.1:0"));
  const std::string address_ = transport::bound_address(listener_.get()).numeric().text();
  // The node prints the address that it advertises, so it needs a port that is known beforehand.
  const transport::SocketAddress target_ =
      resolve("127.0.0.2" + address_.substr(address_.find(':')));
  const Node node_ =
      serve({.memory = 64_MiB, .listen = target_.numeric().text(), .advertise = address_});
  std::list<Pair> pairs_;
  Bytes buffer_ = Bytes(64_KiB);
  bool is_cutting_ = false;
  std::atomic<bool> is_over_{false};
  std::thread thread_;
};

TEST_F(ThroughARelay, ABitFlippedInAReplyIsReadAgainOrReported) {
  Pool pool = connect();
  const Bytes data = random_bytes(1_MiB, 1);
  Region region = pool.create("r", data.size());
  region.write(0, data).wait();
  flip_reply_after = 500'000;
  EXPECT_TRUE(same(read_all(region), data));
  EXPECT_LT(flip_reply_after, 0);
  flips_every_block = true;
  EXPECT_ERROR(corrupt, "damaged on its way", read_range(region, 0, kBlock));
}

TEST_F(ThroughARelay, ABitFlippedInAWriteIsRefusedAndItsBlockStaysAsItWas) {
  Pool pool = connect();
  for (const std::uint64_t size : {32_KiB, 256_KiB}) {
    Region region = pool.create_scratch(size);
    read_all(region);
    const Bytes data = random_bytes(size, 1);
    flip_request_after = 30'000;
    EXPECT_ERROR(corrupt, "arrived damaged", region.write(0, data).wait());
    const Bytes found = read_all(region);
    for (std::uint64_t at = 0; at < size; at += kBlock) {
      const Bytes block = slice(found, at, kBlock);
      EXPECT_TRUE(block == Bytes(kBlock) || (at < 30'000 && block == slice(data, at, kBlock)))
          << at;
    }
  }
}

TEST_F(ThroughARelay, ABitFlippedInALookupOrItsSumsHasTheRowsGathered) {
  Pool pool = connect();
  std::vector<float> table(64_KiB);
  std::iota(table.begin(), table.end(), 0);
  Region region = pool.create("r", table.size() * sizeof(float));
  region.write(0, table).wait();
  const std::vector<std::int64_t> indices(500, 1);
  const std::vector<std::int64_t> starts{0};
  // The first byte is the lowest of a row's weight, which the node cannot know to be wrong.
  for (auto [flip, at] :
       {std::pair{&flip_request_after, 56 + 12 * 100}, {&flip_reply_after, 900}}) {
    std::vector<float> sums(512);
    *flip = at;
    EXPECT_NE(region.lookup({0, 128, 512}, {indices, starts}, sums).wait().reason, "");
    for (std::size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], 500 * table[512 + i]);
  }
}

TEST_F(ThroughARelay, AValueOfAnImpossibleSizeIsAnError) {
  Pool pool = connect();
  Store store = pool.store("kv");
  ASSERT_TRUE(store.put("key", random_bytes(4660, 1)));
  inflates = 4660;
  EXPECT_ERROR(protocol, "which none can", std::ignore = store.size_of("key"));
}

TEST_F(ThroughARelay, ResetConnectionsCostNeitherTransfersNorScratchNorLeases) {
  Pool pool = connect();
  const Bytes data = random_bytes(8_MiB, 1);
  Region region = pool.create_scratch(data.size());
  cut_after = 3'000'000;
  region.write(0, data).wait();
  EXPECT_LT(cut_after, 0);
  cut_after = 3'000'000;
  EXPECT_TRUE(same(read_all(region), data));
  EXPECT_LT(cut_after, 0);
  std::this_thread::sleep_for(4s);  // A dead owner's scratch would be gone by now.
  region.publish("r");
  EXPECT_ERROR(busy, "another client", connect().open("r", kForWriting));
}

}  // namespace
}  // namespace farspan::test
