#pragma once

#include <deque>
#include <optional>
#include <string>

#include "protocol/encoding.hpp"
#include "protocol/values.hpp"
#include "transport/channel.hpp"

namespace farspan::test {

/// One connection to a node, which sends whatever it is told to. Calls block.
class Line {
 public:
  /// It has said nothing.
  explicit Line(const transport::SocketAddress& address);
  /// It has proved who it is, and its hello has been accepted.
  Line(const transport::SocketAddress& address, const protocol::Credential& credential,
       bool keeps_tls = true);

  /// Returns false if the connection has ended.
  bool send(std::string_view bytes);
  /// The reply's payload. A refusal is thrown, and so is the connection's end, as `cancelled`.
  std::string call(protocol::Header header, std::string_view payload = {});
  template <class Reply, class Request>
  Reply ask(protocol::Type type, const Request& request) {
    return protocol::decode<Reply>(call({.type = type}, protocol::encode(request)));
  }
  /// All that comes until the connection ends.
  std::string rest();

  [[nodiscard]] int fd() const { return channel_.fd(); }

  /// The node's answer to the hello.
  protocol::Hello greeting;
  std::deque<Descriptor> descriptors;

 private:
  /// Returns how many came before the connection ended.
  std::size_t fill(void* into, std::size_t size);
  void await(short events) const;

  transport::Channel channel_;
  std::uint32_t tag_ = 0;
};

transport::SocketAddress socket_address(const std::string& host_and_port);

template <class Plain>
std::string raw_text(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The payload of a write of whole blocks.
std::string stamped_blocks(std::string_view bytes, codec::Place place, codec::Version version);

/// What names the whole of a value of `size` bytes.
protocol::ValueRequest value_request(std::uint64_t store, std::string_view key, std::size_t size);
/// The payload of a put of a whole value.
std::string value_payload(std::uint64_t store, std::string_view key, std::string_view value);

}  // namespace farspan::test
