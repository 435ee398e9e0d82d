#pragma once

#include "transport/loop.hpp"
#include "transport/socket.hpp"
#include "transport/tls.hpp"

namespace farspan::transport {

namespace dpdk {
class Pipe;
class Station;
}  // namespace dpdk

/// A stream socket or the pipe that has taken over from it, in the clear or under TLS. The calls
/// that move bytes return as socket.hpp's do, and throw as Tls does.
class Channel {
 public:
  struct DeletePipe {
    void operator()(dpdk::Pipe* pipe) const;
  };
  using OwnedPipe = std::unique_ptr<dpdk::Pipe, DeletePipe>;

  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// As Loop::watch. With no events it is not watched.
  void watch(Loop& loop, std::uint32_t events, Loop::Watcher& watcher);
  /// For one that may have been watched.
  void close(Loop& loop);

  [[nodiscard]] int fd() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }

  /// Null in the clear.
  [[nodiscard]] const Tls* tls() const { return tls_.get(); }
  void start_tls(std::unique_ptr<Tls> tls) { tls_ = std::move(tls); }
  /// Goes on in the clear. Nothing may be on its way.
  void end_tls();
  /// Null for a plain socket.
  [[nodiscard]] dpdk::Pipe* pipe() const { return pipe_.get(); }
  /// Goes on in frames. Nothing may be on its way, and it is to be watched anew.
  void start_pipe(OwnedPipe pipe);

  /// Under TLS, what it has taken may still wait for `flush`, and no descriptor can be passed.
  ssize_t send(std::span<iovec> parts, int flags = 0, int descriptor = -1);
  /// Not under TLS.
  ssize_t send_file(int file, off_t offset, std::size_t size);
  [[nodiscard]] bool has_output() const { return tls_ && !tls_->output.empty(); }
  ssize_t flush();

  ssize_t receive(std::span<iovec> parts, std::deque<Descriptor>* descriptors = nullptr);
  /// Whether `receive` may have more, though the socket is not readable.
  [[nodiscard]] bool may_have_input() const { return may_have_input_; }
  /// The peer has answered a TLS handshake with a frame in the clear.
  [[nodiscard]] bool is_peer_plain() const { return is_peer_plain_; }

 private:
  ssize_t put(std::span<iovec> parts, int flags = 0, int descriptor = -1);
  ssize_t get(std::span<iovec> parts, std::deque<Descriptor>* descriptors = nullptr);

  Descriptor socket_;
  OwnedPipe pipe_;
  std::unique_ptr<Tls> tls_;
  bool has_heard_ = false;
  bool may_have_input_ = false;
  bool is_peer_plain_ = false;
};

}  // namespace farspan::transport
