#pragma once

#include "transport/socket.hpp"
#include "transport/tls.hpp"

namespace farspan::transport {

/// A stream socket, in the clear or under TLS. The calls that move bytes return as socket.hpp's do,
/// and throw as Tls does.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }

  /// Null in the clear.
  [[nodiscard]] const Tls* tls() const { return tls_.get(); }
  void start_tls(std::unique_ptr<Tls> tls) { tls_ = std::move(tls); }
  /// Goes on in the clear. Nothing may be on its way.
  void end_tls();

  /// Under TLS, what it has taken may still wait for `flush`, and no descriptor can be passed.
  ssize_t send(std::span<iovec> parts, int flags = 0, int descriptor = -1);
  [[nodiscard]] bool has_output() const { return tls_ && !tls_->output.empty(); }
  ssize_t flush();

  ssize_t receive(std::span<iovec> parts, std::deque<Descriptor>* descriptors = nullptr);
  /// Whether `receive` may have more, though the socket is not readable.
  [[nodiscard]] bool may_have_input() const { return may_have_input_; }
  /// The peer has answered a TLS handshake with a frame in the clear.
  [[nodiscard]] bool is_peer_plain() const { return is_peer_plain_; }

 private:
  Descriptor socket_;
  std::unique_ptr<Tls> tls_;
  bool has_heard_ = false;
  bool may_have_input_ = false;
  bool is_peer_plain_ = false;
};

}  // namespace farspan::transport
