#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "farspan/units.hpp"

namespace farspan::transport {

inline constexpr std::uint16_t kDefaultPort = 7411;

struct HostPort {
  std::string host;
  std::uint16_t port = 0;

  /// "HOST:PORT", "[IPV6]:PORT", or either without its port.
  static HostPort parse(std::string_view text, std::uint16_t default_port = kDefaultPort);
  [[nodiscard]] std::string text() const;
};

/// The nodes of "farspan://HOST:PORT[,HOST:PORT...]". The scheme may be left out.
std::vector<HostPort> parse_url(std::string_view url);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] bool is_unix() const { return storage.ss_family == AF_UNIX; }
  [[nodiscard]] bool is_loopback() const;
  /// 0.0.0.0 or ::.
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] HostPort numeric() const;
};

/// The addresses of a host, IPv4 first. Throws `unavailable` if there is none within `limit`.
std::vector<SocketAddress> resolve(const HostPort& name, Duration limit);

/// The abstract Unix socket of a node or a rank. Only its own network namespace can reach it.
SocketAddress local_address(std::uint64_t node);

/// The address that a socket is bound to.
SocketAddress bound_address(int socket);

/// An IP address by which other machines can probably reach this one: the one that routes to
/// `peer` if there is a peer elsewhere, else the first that is not loopback.
std::string own_host(const SocketAddress* peer);

/// A node, and the ways to connect to it, to be tried in turn.
struct Endpoint {
  /// How messages name it.
  std::string name;
  /// The node that must answer, or 0 for whichever listens there.
  std::uint64_t node = 0;
  std::vector<SocketAddress> addresses;
  /// Why there are no addresses. A link fails each request with it.
  std::string problem;

  static Endpoint tcp(const std::string& address, std::uint64_t node, Duration limit);
  static Endpoint local(const std::string& name, std::uint64_t node);
};

/// Whether that node's Unix socket can be reached from here. Never blocks.
bool is_local(std::uint64_t node);

}  // namespace farspan::transport
