#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "farspan/units.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {

enum class Waiting { poll, sleep };

/// A connection to 127.0.0.1 for a protocol of lines and values.
class Connection {
 public:
  Connection(std::uint16_t port, Waiting waiting)
      : socket_("open a socket", [] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }),
        waiting_(waiting) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
        0) {
      fail_errno("connect to the server");
    }
    const int on = 1;
    if (setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
      fail_errno("set TCP_NODELAY");
    }
  }

  void queue_text(std::string_view text) { text_.append(text); }

  /// Queues bytes that are sent from where they lie, and a line's ending.
  void queue_value(std::span<std::byte> value) {
    values_.push_back({text_.size(), value});
    text_.append("\r\n");
  }

  /// Sends what is queued. The requests or their replies must be small enough for the socket's
  /// buffer, unless the server reads on while its replies wait.
  void flush() {
    parts_.clear();
    std::size_t taken = 0;
    for (const auto& [position, bytes] : values_) {
      parts_.push_back({&text_[taken], position - taken});
      parts_.push_back({bytes.data(), bytes.size()});
      taken = position;
    }
    parts_.push_back({&text_[taken], text_.size() - taken});
    for (std::span<iovec> left(parts_); !left.empty();) {
      std::size_t sent = exchange(POLLOUT, left.first(std::min<std::size_t>(left.size(), IOV_MAX)));
      for (; !left.empty() && sent >= left[0].iov_len; left = left.subspan(1)) {
        sent -= left[0].iov_len;
      }
      if (sent != 0)
        left[0] = {static_cast<char*>(left[0].iov_base) + sent, left[0].iov_len - sent};
    }
    text_.clear();
    values_.clear();
  }

  /// How many bytes past those that are needed one system call may fetch. They cost a copy.
  void set_read_ahead(std::size_t bytes) { read_ahead_ = std::min(bytes, inbox_.size() / 2); }

  /// The next line without its ending, valid until the next call.
  std::string_view line() {
    std::size_t end = 0;
    while ((end = unread_.find("\r\n")) == std::string_view::npos) {
      if (unread_.size() > inbox_.size() / 2) fail(ErrorCode::protocol, "the server sent no line");
      if (!unread_.empty()) std::memmove(inbox(), unread_.data(), unread_.size());
      iovec space{inbox() + unread_.size(), read_ahead_};
      unread_ = {inbox(), unread_.size() + exchange(POLLIN, {&space, 1})};
    }
    const std::string_view text = unread_.substr(0, end);
    unread_.remove_prefix(end + 2);
    return text;
  }

  /// Throws unless the next line is `expected`.
  void expect(std::string_view expected) {
    if (const std::string_view text = line(); text != expected) {
      fail(ErrorCode::protocol, "the server answered '{}' in place of '{}'", text, expected);
    }
  }

  /// Reads a value and its ending. What was not read ahead goes straight to `destination`.
  void bulk(std::span<std::byte> destination) {
    std::size_t done = std::min(destination.size(), unread_.size());
    std::memcpy(destination.data(), unread_.data(), done);
    unread_.remove_prefix(done);
    while (done < destination.size()) {
      std::array<iovec, 2> space{
          {{&destination[done], destination.size() - done}, {inbox(), read_ahead_}}};
      done += exchange(POLLIN, space);
      if (done > destination.size()) unread_ = {inbox(), done - destination.size()};
    }
    line();
  }

 private:
  struct Value {
    /// How much of `text_` comes before it.
    std::size_t position;
    std::span<std::byte> bytes;
  };

  [[nodiscard]] char* inbox() const { return reinterpret_cast<char*>(inbox_.data()); }

  /// Sends (POLLOUT) or receives (POLLIN) at least one byte, and returns how many.
  std::size_t exchange(short direction, std::span<iovec> parts) const {
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    while (true) {
      const ssize_t count = direction == POLLIN
                                ? recvmsg(socket_.get(), &message, MSG_DONTWAIT)
                                : sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count > 0) return count;
      if (count == 0) fail(ErrorCode::unavailable, "the server closed the connection");
      if (errno != EAGAIN && errno != EINTR) fail_errno("talk to the server");
      // Unlike another attempt, poll does not take the socket's lock from the other side.
      pollfd ready{socket_.get(), direction, 0};
      while (poll(&ready, 1, waiting_ == Waiting::poll ? 0 : -1) == 0) {
      }
    }
  }

  Descriptor socket_;
  Waiting waiting_;
  std::string text_;
  std::vector<Value> values_;
  std::vector<iovec> parts_;
  Pages inbox_ = huge_private(kHugePageBytes);
  std::string_view unread_;
  std::size_t read_ahead_ = 4_KiB;
};

}  // namespace farspan::bench
