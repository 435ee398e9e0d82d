#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "base/descriptor.hpp"
#include "farspan/error.hpp"
#include "protocol/wire.hpp"
#include "transport/channel.hpp"
#include "transport/shares.hpp"

namespace farspan::transport {

class Connection;

/// Answers the requests of one connection, on that connection's loop.
class Handler {
 public:
  virtual ~Handler() = default;
  /// Where there is a secret, this comes before any request, with who the caller has proved to be.
  /// An Error refuses the caller.
  virtual void admit(const protocol::Identity& /*caller*/) {}
  /// Whether the caller has lost its right, which ends the connection.
  [[nodiscard]] virtual bool is_revoked() const { return false; }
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

/// The answering side of a stream socket. It checks each frame, handles TLS, `hello` and `ping`,
/// and stops reading while too many replies are unsent. All calls are made on its loop.
class Connection final : Loop::Watcher, public std::enable_shared_from_this<Connection> {
 public:
  struct Identity {
    std::uint64_t node = 0;
    /// How messages name this node.
    std::string name;
    /// Unless null, callers must prove that they have a key which derives from it.
    const protocol::Secret* secret = nullptr;
    /// Connections over TCP stay under TLS.
    bool keeps_tls = false;
    /// Unless null, callers may go on in its frames.
    dpdk::Station* station = nullptr;
  };

  /// What the connections of one thread have in common. It all outlives them.
  struct Surroundings {
    Loop& loop;
    const Identity& identity;
    Uplink& uplink;
    Shares& thread;
    /// Counts the connections that ended before they were admitted, other than by closing.
    std::atomic<std::uint64_t>& refusals;
  };

  /// How often `sweep` is to be called.
  static constexpr Duration kSweepPeriod = std::chrono::milliseconds(500);

  /// Any thread may call one of these once. It does nothing if the connection has ended.
  struct Deferred {
    std::function<void(std::string payload)> reply;
    std::function<void(const Error& error)> refuse;
  };

  /// `on_end` is called once the connection has ended; it must not destroy it before returning.
  Connection(const Surroundings& surroundings, Descriptor socket, bool is_unix,
             std::unique_ptr<Handler> handler, std::function<void(Connection&)> on_end);
  ~Connection() { socket_.close(loop_); }

  [[nodiscard]] bool is_unix() const { return is_unix_; }
  /// Whether it is as safe as its caller was found to be: nobody between the two can add to it.
  [[nodiscard]] bool is_protected() const {
    return is_unix_ || identity_.secret == nullptr || socket_.tls() != nullptr;
  }
  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] Uplink& uplink() const { return surroundings_.uplink; }

  /// From now on it keeps to this sharer's shares.
  void pace(const Sharer& sharer) {
    if (!pacer_) start_pacing(sharer);
  }

  /// The present request takes the thread as long as moving so many bytes would. Its reply goes out
  /// at once, and others may then have a turn.
  void note_work(std::size_t bytes) {
    has_worked_ = true;
    if (pacer_) pacer_->charge_thread(bytes);
  }

  /// Whether it is open, and its hello has not been accepted.
  [[nodiscard]] bool is_stranger() const { return socket_ && !greeted_; }
  /// Ends it if it has been revoked, or is taking too long over its hello or a frame.
  void sweep();
  void turn_away(std::string_view cause);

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
  void start_pacing(const Sharer& sharer);
  bool detect_tls();
  std::size_t receive();
  [[nodiscard]] std::size_t admit(Uplink::Way way, std::size_t wanted) {
    return pacer_ ? pacer_->admit(way, wanted) : wanted;
  }
  std::size_t charge(Uplink::Way way, ssize_t result);
  bool handle_next();
  void handle(const protocol::Header& request, Bytes payload);
  void greet(const protocol::Header& request, Bytes payload);
  void refuse(const protocol::Header& request, const Error& error);
  void write_header(protocol::Header header, std::uint8_t status, std::size_t payload_bytes);
  bool flush();
  void end();

  const Surroundings surroundings_;
  Loop& loop_;
  Channel socket_;
  const bool is_unix_;
  const Identity& identity_;
  std::unique_ptr<Handler> handler_;
  std::function<void(Connection&)> on_end_;
  bool has_spoken_ = false;
  bool greeted_ = false;
  bool leaves_tls_ = false;
  /// It takes over once the reply to hello has gone out.
  Channel::OwnedPipe next_pipe_;
  bool has_worked_ = false;
  unsigned early_refusals_ = 0;
  /// Since it was opened, or once it has been greeted, since its last whole frame.
  unsigned stalled_sweeps_ = 0;
  std::optional<Pacer> pacer_;
  Loop::Chore receiver_{loop_, [this] { advance(true); }};
  /// What the socket is watched for: EPOLLOUT while replies are stuck, 0 while too much is owed or
  /// it is paused.
  std::uint32_t events_ = EPOLLIN;
  std::size_t owed_bytes_ = 0;
  ByteQueue input_;
  std::size_t read_size_ = 8_KiB;
  ByteQueue output_;
  std::uint64_t output_sent_ = 0;
  std::deque<Insert> inserts_;
};

}  // namespace farspan::transport
