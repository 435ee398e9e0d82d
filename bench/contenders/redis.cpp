// A pipelining Redis client. It speaks RESP itself, because hiredis copies each value twice.
//
//     bench-redis WORKING_SET keys|ranges PORT
//
// `keys` uses GET and SET with one key a block; `ranges` uses GETRANGE and SETRANGE on one string.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <vector>

#include "base/descriptor.hpp"
#include "farspan/units.hpp"
#include "loop/driver.hpp"
#include "loop/memory.hpp"

namespace farspan::bench {
namespace {

/// A connection to 127.0.0.1 that polls and never sleeps.
class Connection {
 public:
  explicit Connection(std::uint16_t port)
      : socket_("open a socket", [] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
        0) {
      fail_errno("connect to Redis");
    }
    const int on = 1;
    if (setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
      fail_errno("set TCP_NODELAY");
    }
  }

  /// Queues a command. `value`, if any, is its last argument and is sent from where it lies.
  void queue(std::initializer_list<std::string_view> words, std::span<std::byte> value = {}) {
    queue_count('*', words.size() + (value.empty() ? 0 : 1));
    for (const std::string_view word : words) {
      queue_count('$', word.size());
      text_.append(word).append("\r\n");
    }
    if (value.empty()) return;
    queue_count('$', value.size());
    values_.push_back({text_.size(), value});
    text_.append("\r\n");
  }

  /// Sends what is queued. Redis reads on while its replies wait, so this cannot deadlock.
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

  /// The next line without its ending, valid until the next call. Throws Redis's error replies.
  std::string_view line() {
    std::size_t end = 0;
    while ((end = unread_.find("\r\n")) == std::string_view::npos) {
      if (unread_.size() > inbox_.size() / 2) fail(ErrorCode::protocol, "Redis sent no line");
      if (!unread_.empty()) std::memmove(inbox(), unread_.data(), unread_.size());
      iovec space{inbox() + unread_.size(), read_ahead_};
      unread_ = {inbox(), unread_.size() + exchange(POLLIN, {&space, 1})};
    }
    const std::string_view text = unread_.substr(0, end);
    unread_.remove_prefix(end + 2);
    if (text.starts_with('-')) fail(ErrorCode::protocol, "Redis answered {}", text);
    return text;
  }

  /// Reads the line that opens a bulk reply, and returns the size that it states.
  std::size_t bulk_size() {
    const std::string_view text = line();
    std::size_t size = 0;
    if (!text.starts_with('$') ||
        std::from_chars(text.begin() + 1, text.end(), size).ec != std::errc()) {
      fail(ErrorCode::protocol, "Redis answered {} in place of a value", text);
    }
    return size;
  }

  /// Reads a bulk reply's body. What was not read ahead goes from the socket to `destination`.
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

  void queue_count(char kind, std::size_t count) {
    text_.append(1, kind).append(std::to_string(count)).append("\r\n");
  }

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
      if (count == 0) fail(ErrorCode::unavailable, "Redis closed the connection");
      if (errno != EAGAIN && errno != EINTR) fail_errno("talk to Redis");
      // Unlike another attempt, poll does not take the socket's lock from the other side.
      pollfd ready{socket_.get(), direction, 0};
      while (poll(&ready, 1, 0) == 0) {
      }
    }
  }

  Descriptor socket_;
  std::string text_;
  std::vector<Value> values_;
  std::vector<iovec> parts_;
  Pages inbox_ = huge_private(kHugePageBytes);
  std::string_view unread_;
  std::size_t read_ahead_ = 4_KiB;
};

class Redis final : public Contender {
 public:
  Redis(std::uint16_t port, std::uint64_t working_set, bool keys)
      : connection_(port), working_set_(working_set), keys_(keys) {
    if (keys) return;
    connection_.queue({"SETRANGE", "s", std::to_string(working_set - 1), "x"});
    connection_.flush();
    connection_.line();
  }

  std::string version() override {
    connection_.queue({"INFO", "server"});
    connection_.flush();
    std::string info(connection_.bulk_size(), ' ');
    connection_.bulk(std::as_writable_bytes(std::span(info)));
    constexpr std::string_view kField = "redis_version:";
    return "Redis " + Words(info.substr(info.find(kField)).substr(kField.size())).next("a version");
  }

  bool lay_out(std::size_t size) override {
    if (!keys_ || size == value_size_) return false;
    if (value_size_ != 0) delete_keys();
    value_size_ = size;
    return true;
  }

  void begin(const Cell& cell) override {
    cell_ = cell;
    buffers_.resize(cell.depth);
    // Small values are cheaper to copy than to fetch with a system call each.
    connection_.set_read_ahead(cell.size <= 16_KiB ? 256_KiB : 512);
  }

  void start(unsigned slot, std::span<const std::uint64_t> offsets, std::byte* buffer) override {
    const std::string first = std::to_string(offsets[0]);
    buffers_[slot] = {buffer, cell_.size};
    if (cell_.op == Op::read && keys_) {
      connection_.queue({"GET", first});
    } else if (cell_.op == Op::read) {
      connection_.queue({"GETRANGE", "s", first, std::to_string(offsets[0] + cell_.size - 1)});
    } else if (keys_) {
      connection_.queue({"SET", first}, buffers_[slot]);
    } else {
      connection_.queue({"SETRANGE", "s", first}, buffers_[slot]);
    }
    if (cell_.ends_group(slot)) connection_.flush();
  }

  void wait(unsigned slot) override {
    if (cell_.op == Op::write) {
      connection_.line();
      return;
    }
    const std::size_t size = connection_.bulk_size();
    if (size != cell_.size)
      fail(ErrorCode::protocol, "Redis sent {} of {} bytes", size, cell_.size);
    connection_.bulk(buffers_[slot]);
  }

 private:
  /// Not by FLUSHALL, which makes Redis return its memory and so breaks up its huge pages.
  void delete_keys() {
    for (std::uint64_t offset = 0; offset < working_set_;) {
      unsigned sent = 0;
      for (; sent < 1024 && offset < working_set_; ++sent, offset += value_size_) {
        connection_.queue({"DEL", std::to_string(offset)});
      }
      connection_.flush();
      for (; sent > 0; --sent) connection_.line();
    }
  }

  Connection connection_;
  std::uint64_t working_set_;
  bool keys_;
  std::size_t value_size_ = 0;
  Cell cell_;
  std::vector<std::span<std::byte>> buffers_;
};

void run(Words& arguments) {
  const auto working_set = arguments.next<std::uint64_t>("the working set in bytes");
  const bool keys = arguments.either("keys", "ranges");
  Redis contender(arguments.next<std::uint16_t>("the server's port"), working_set, keys);
  take_turns(contender, working_set);
}

}  // namespace
}  // namespace farspan::bench

int main(int argc, char** argv) {
  return farspan::bench::run_program(argc, argv, farspan::bench::run);
}
