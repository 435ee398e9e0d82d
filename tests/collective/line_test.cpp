#include "transport/line/line.hpp"

#include <unistd.h>

#include "collective/fixture.hpp"

namespace farspan::test {
namespace {

/// A line over a socket, whose other end the test holds.
struct TappedLine {
  explicit TappedLine(transport::Loop& loop) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    tap = Descriptor(ends[0]);
    line = make_stream_line(loop, transport::Channel(Descriptor(ends[1])), {64_KiB, [] {}});
  }

  Descriptor tap;
  std::unique_ptr<transport::Line> line;
};

TEST(StreamLine, GivesTheRightBytesOrAnErrorHoweverTheyAreCutOrChanged) {
  transport::Loop loop("test", {});
  loop.stop();
  for (const std::uint32_t size : {0, 5, 16'384, 16'385, 50'001}) {
    const std::vector<std::byte> payload = random_bytes(size, size);
    const TappedLine sender(loop);
    for (int copy = 0; copy < 2; ++copy)
      ASSERT_TRUE(sender.line->send({7, 8, size}, payload.data()));
    ASSERT_TRUE(sender.line->flush());
    std::vector<std::byte> wire(128_KiB);
    wire.resize(read(sender.tap.get(), wire.data(), wire.size()));

    const auto deliver = [&](std::size_t piece, bool lands) {
      const TappedLine receiver(loop);
      std::vector<std::byte> target(size);
      unsigned received = 0;
      for (std::size_t at = 0; at < wire.size(); at += piece) {
        EXPECT_GT(write(receiver.tap.get(), &wire[at], std::min(piece, wire.size() - at)), 0);
        while (receiver.line->peek() != nullptr) {
          const std::byte* bytes = receiver.line->receive(lands ? target.data() : nullptr);
          if (bytes == nullptr) break;
          EXPECT_TRUE(std::equal(payload.begin(), payload.end(), bytes));
          receiver.line->pop();
          ++received;
        }
      }
      return received;
    };
    for (const bool lands : {false, true}) {
      for (const std::size_t piece : {7, 4099, 200'000}) EXPECT_EQ(deliver(piece, lands), 2U);
      for (const std::size_t at : {std::size_t{3}, size == 0 ? 9 : 31 + std::size_t{size}}) {
        wire[at] ^= std::byte{4};
        EXPECT_ERROR(corrupt, "changed on its way", deliver(4099, lands));
        wire[at] ^= std::byte{4};
      }
    }
  }
}

}  // namespace
}  // namespace farspan::test
