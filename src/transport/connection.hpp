#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "base/descriptor.hpp"
#include "farspan/error.hpp"
#include "protocol/wire.hpp"
#include "transport/byte_queue.hpp"
#include "transport/loop.hpp"

namespace farspan::transport {

class Connection;

/// Answers the requests of one connection, on that connection's loop.
class Handler {
 public:
  virtual ~Handler() = default;
  /// Replies, defers or throws; an Error becomes the reply. `payload` is valid during the call.
  virtual void on_request(Connection& connection, const protocol::Header& request,
                          Bytes payload) = 0;
  /// A hint: this header, not yet checked, follows the request that comes next.
  virtual void expect(const protocol::Header& /*request*/) {}
  /// No more requests are at hand for now.
  virtual void on_lull() {}
  /// The peer closed the connection, as happens when its process ends.
  virtual void on_hang_up() {}
};

/// A file that stays open while it is being sent.
struct SharedFile {
  std::shared_ptr<const void> owner;
  int fd = -1;
};

struct FileRange {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// The answering side of a stream socket. It checks each frame, handles `hello` and `ping`, and
/// stops reading while too many replies are unsent. All calls are made on its loop.
class Connection final : Loop::Watcher, public std::enable_shared_from_this<Connection> {
 public:
  struct Identity {
    std::uint64_t node = 0;
    /// How messages name this node.
    std::string name;
  };

  /// Any thread may call one of these once. It does nothing if the connection has ended.
  struct Deferred {
    std::function<void(std::string payload)> reply;
    std::function<void(const Error& error)> refuse;
  };

  /// `on_end` is called once the connection has ended; it must not destroy it before returning.
  Connection(Loop& loop, Descriptor socket, bool is_unix, const Identity& identity,
             std::unique_ptr<Handler> handler, std::function<void(Connection&)> on_end);
  ~Connection() { loop_.unwatch(socket_.get()); }

  [[nodiscard]] bool is_unix() const { return is_unix_; }

  void reply(const protocol::Header& request, Bytes payload = {});
  /// Room for a payload, to be filled and then sent by one of the two calls below.
  [[nodiscard]] std::byte* reply_room(std::size_t size);
  void reply_from_room(const protocol::Header& request, std::size_t size);
  /// The payload goes on with these ranges of a file, which the kernel sends without a copy and
  /// reads only when it must.
  void reply_from_room(const protocol::Header& request, std::size_t size, const SharedFile& file,
                       std::span<const FileRange> ranges);
  /// Passes a descriptor to the peer with the reply. Unix sockets only.
  void reply_with_descriptor(const protocol::Header& request, Bytes payload, SharedFile file);
  /// `bytes` is the memory that the request takes until it is answered. While that adds up to
  /// kMaxOwedBytes, no more requests are read.
  [[nodiscard]] Deferred defer(const protocol::Header& request, std::size_t bytes = 0);
  static constexpr std::size_t kMaxOwedBytes = 4_MiB;

 private:
  /// Something that goes out at `position` in the stream of `output_`.
  struct Insert {
    std::uint64_t position = 0;
    SharedFile file;
    std::size_t offset = 0;
    std::size_t bytes = 0;  // 0 passes the descriptor itself.
  };

  void on_ready(std::uint32_t events) override;
  bool try_receive() override;
  bool advance(bool readable);
  std::size_t receive();
  bool handle_next();
  void handle(const protocol::Header& request, Bytes payload);
  void greet(const protocol::Header& request, Bytes payload);
  void refuse(const protocol::Header& request, const Error& error);
  void write_header(protocol::Header header, std::uint8_t status, std::size_t payload_bytes);
  bool flush();
  std::size_t check(ssize_t result);
  void end();

  Loop& loop_;
  Descriptor socket_;
  const bool is_unix_;
  const Identity& identity_;
  std::unique_ptr<Handler> handler_;
  std::function<void(Connection&)> on_end_;
  bool greeted_ = false;
  /// What the socket is watched for: EPOLLOUT while replies are stuck, 0 while too much is owed.
  std::uint32_t events_ = EPOLLIN;
  std::size_t owed_bytes_ = 0;
  ByteQueue input_;
  std::size_t read_size_ = 8_KiB;
  ByteQueue output_;
  std::uint64_t output_sent_ = 0;
  std::deque<Insert> inserts_;
};

}  // namespace farspan::transport
