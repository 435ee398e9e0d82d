#pragma once

#include "protocol/credentials.hpp"
#include "transport/byte_queue.hpp"

struct ssl_st;

namespace farspan::transport {

/// One end of TLS 1.3, between two queues of ciphertext. Its key is pre-shared and its exchange is
/// ephemeral: each end proves that it knows the caller's key, with no certificate. Calls throw
/// `denied` if the handshake fails, and `unavailable` for a record that has been changed.
class Tls {
 public:
  explicit Tls(const protocol::Credential& own);
  /// `secret` outlives it.
  explicit Tls(const protocol::Secret& secret);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// Whether a connection that starts with this byte is meant to be TLS.
  static constexpr bool begins_with(std::byte first) { return first == std::byte{0x16}; }

  [[nodiscard]] bool is_established() const { return is_established_; }
  /// The caller's, which is proven once it is established.
  [[nodiscard]] const protocol::Identity& identity() const { return credential_.identity; }

  /// Adds to `output`, now or after the handshake.
  void write(Bytes plain);
  /// Takes from `input`, and returns how much it has filled. It may add to `output`.
  std::size_t read(std::span<std::byte> plain);

  ByteQueue input;
  ByteQueue output;

 private:
  struct Callbacks;

  void start();
  bool shake_hands();

  const protocol::Secret* const secret_ = nullptr;
  protocol::Credential credential_;
  bool has_credential_ = false;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_{nullptr, nullptr};
  bool is_established_ = false;
  ByteQueue early_;
};

}  // namespace farspan::transport
