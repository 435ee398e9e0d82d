#include "transport/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/sendfile.h>

#include <array>
#include <cstring>
#include <limits>

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::transport {
namespace {

struct alignas(cmsghdr) ControlRoom {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

ssize_t outcome(ssize_t result) {
  if (result > 0) return result;
  if (result == 0) return -ECONNRESET;
  return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

msghdr message_of(std::span<iovec> parts, ControlRoom* control) {
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  if (control != nullptr) {
    message.msg_control = control->bytes.data();
    message.msg_controllen = control->bytes.size();
  }
  return message;
}

}  // namespace

Descriptor open_socket(const SocketAddress& address) {
  return {"open a socket", [&] {
            return socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
          }};
}

void tune_socket(int socket, const SocketAddress& address, Duration give_up_after) {
  if (address.is_unix()) {
    set_option(socket, SOL_SOCKET, SO_SNDBUF, 1_MiB);  // Unix sockets do not size themselves.
    return;
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // Loopback has no queues to protect, and where the default is BBR, its pacing timers halve the
  // speed of bulk transfers. Reno does not pace, and every process may choose it.
  if (address.is_loopback()) setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
  // A peer whose machine has vanished is forgotten after about eleven minutes.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 20);
  if (give_up_after > 0s) {
    const auto limit = std::clamp<Duration>(give_up_after, 5s, 1h);
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(limit / 1ms));
  }
}

Cork::Cork(int socket) : socket_(socket) { set_option(socket_, IPPROTO_TCP, TCP_CORK, 1); }

Cork::~Cork() { set_option(socket_, IPPROTO_TCP, TCP_CORK, 0); }

void yield_to_other_traffic(int socket) {
  constexpr int kBackgroundClass = 8 << 2;  // DSCP CS1, which 802.1p's lowest priority carries.
  constexpr int kBulkPriority = 2;          // The last band of the kernel's own queues.
  set_option(socket, IPPROTO_IP, IP_TOS, kBackgroundClass);
  set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, kBackgroundClass);
  set_option(socket, SOL_SOCKET, SO_PRIORITY, kBulkPriority);
}

void narrow_window(int socket, double rate, Duration queue, unsigned widths) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
  // Under load a round trip takes several times its least.
  const Duration time = 4 * std::chrono::microseconds(info.tcpi_min_rtt) + queue;
  const double bytes =
      widths * std::max({rate * to_seconds(time), 4.0 * info.tcpi_snd_mss, 1.0 * 32_KiB});
  set_option(socket, IPPROTO_TCP, TCP_WINDOW_CLAMP, static_cast<int>(std::min(bytes, 1.0 * 1_GiB)));
}

void widen_window(int socket) {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  if (getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &bytes, &size) == 0)
    set_option(socket, IPPROTO_TCP, TCP_WINDOW_CLAMP, bytes);
}

Descriptor try_to_listen(const SocketAddress& address) {
  Descriptor socket = open_socket(address);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket.get(), address.get(), address.size) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  const int number = errno;
  socket.reset();
  errno = number;
  return socket;
}

Descriptor listen_on(const SocketAddress& address) {
  if (Descriptor socket = try_to_listen(address)) return socket;
  const int number = errno;
  if (address.is_unix()) fail_errno("listen on a Unix socket", number);
  std::string_view advice;
  if (number == EADDRINUSE) advice = "; choose another port with --listen, or 0 for a free one";
  if (number == EADDRNOTAVAIL) advice = "; --listen must name an address of this machine";
  fail(ErrorCode::system, "cannot listen on {}: {}{}", address.numeric().text(), errno_text(number),
       advice);
}

ssize_t send_some(int socket, std::span<iovec> parts, int flags, int descriptor) {
  flags |= MSG_NOSIGNAL;
  if (parts.size() == 1 && descriptor < 0) {
    return outcome(send(socket, parts[0].iov_base, parts[0].iov_len, flags));
  }
  ControlRoom control;
  msghdr message = message_of(parts, descriptor >= 0 ? &control : nullptr);
  if (descriptor >= 0) {
    cmsghdr* item = CMSG_FIRSTHDR(&message);
    item->cmsg_level = SOL_SOCKET;
    item->cmsg_type = SCM_RIGHTS;
    item->cmsg_len = CMSG_LEN(sizeof descriptor);
    std::memcpy(CMSG_DATA(item), &descriptor, sizeof descriptor);
  }
  return outcome(sendmsg(socket, &message, flags));
}

ssize_t send_file(int socket, int file, off_t offset, std::size_t size) {
  return outcome(sendfile(socket, file, &offset, size));
}

ssize_t receive_some(int socket, std::span<iovec> parts, std::deque<Descriptor>* descriptors) {
  if (parts.size() == 1 && descriptors == nullptr) {
    return outcome(recv(socket, parts[0].iov_base, parts[0].iov_len, 0));
  }
  ControlRoom control;
  msghdr message = message_of(parts, descriptors != nullptr ? &control : nullptr);
  const ssize_t result = outcome(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  if (result <= 0 || descriptors == nullptr) return result;
  const cmsghdr* item = CMSG_FIRSTHDR(&message);
  if (item != nullptr && item->cmsg_level == SOL_SOCKET && item->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(item) + at, sizeof fd);
      descriptors->emplace_back(fd);
    }
  } else if ((message.msg_flags & MSG_CTRUNC) != 0) {
    descriptors->emplace_back();  // This process had no descriptor left to give it.
  }
  return result;
}

}  // namespace farspan::transport
