#include "transport/channel.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include "base/pages.hpp"

namespace farspan::transport {
namespace {

TEST(Channel, FailsOnMemoryThatItMayNotTouchAndKeepsWhatHasCome) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  Channel near{Descriptor(ends[0])};
  Channel far{Descriptor(ends[1])};
  std::array<char, 4> sent{"abc"};
  iovec good{sent.data(), sent.size()};
  ASSERT_EQ(near.send({&good, 1}), 4);

  // A GPU's addresses look like this to the host.
  const Pages barred = Pages::reserved(4096);
  iovec bad{barred.data(), 4};
  EXPECT_EQ(near.send({&bad, 1}), -EFAULT);
  EXPECT_EQ(far.receive({&bad, 1}, nullptr), -EFAULT);
  ASSERT_EQ(mprotect(barred.data(), barred.size(), PROT_READ), 0);
  EXPECT_EQ(far.receive({&bad, 1}, nullptr), -EFAULT);

  std::array<char, 4> got{};
  good.iov_base = got.data();
  EXPECT_EQ(far.receive({&good, 1}, nullptr), 4);
  EXPECT_EQ(got, sent);
}

}  // namespace
}  // namespace farspan::transport
