#include "transport/address.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <array>
#include <charconv>
#include <cstring>
#include <future>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace farspan::transport {
namespace {

const sockaddr_in& v4(const SocketAddress& address) {
  return reinterpret_cast<const sockaddr_in&>(address.storage);
}

const in6_addr& v6(const SocketAddress& address) {
  return reinterpret_cast<const sockaddr_in6&>(address.storage).sin6_addr;
}

SocketAddress copy_address(const void* address, socklen_t size) {
  SocketAddress copy{.size = size};
  std::memcpy(&copy.storage, address, size);
  return copy;
}

struct Lookup {
  int status = 0;
  std::vector<SocketAddress> addresses;
};

Lookup look_up(const HostPort& name, int flags) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags | AI_NUMERICSERV;
  addrinfo* list = nullptr;
  Lookup lookup;
  lookup.status = getaddrinfo(name.host.c_str(), std::to_string(name.port).c_str(), &hints, &list);
  if (lookup.status != 0) return lookup;
  for (const addrinfo* item = list; item != nullptr; item = item->ai_next) {
    lookup.addresses.push_back(copy_address(item->ai_addr, item->ai_addrlen));
  }
  freeaddrinfo(list);
  std::stable_partition(lookup.addresses.begin(), lookup.addresses.end(),
                        [](const auto& address) { return address.storage.ss_family == AF_INET; });
  return lookup;
}

}  // namespace

HostPort HostPort::parse(std::string_view text, std::uint16_t default_port) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorCode::invalid_argument, "{} is not HOST:PORT: {}", quote(text), why);
  };
  std::string_view host = trim(text);
  std::string_view rest;
  if (host.starts_with('[')) {
    const std::size_t close = host.find(']');
    if (close == std::string_view::npos) refuse("the bracket is not closed");
    rest = host.substr(close + 1);
    host = host.substr(1, close - 1);
  } else if (const std::size_t colon = host.find(':'); colon != std::string_view::npos) {
    if (colon != host.rfind(':')) refuse("an IPv6 address needs brackets");
    rest = host.substr(colon);
    host = host.substr(0, colon);
  }
  if (host.empty()) refuse("the host is missing");
  if (lowercase(host).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:%") !=
      std::string::npos) {
    refuse("the host has characters that no host name has");
  }
  if (rest.empty() && host.find_first_not_of("0123456789") == std::string_view::npos)
    refuse("the host is missing before that port");
  HostPort result{std::string(host), default_port};
  if (!rest.empty()) {
    const auto parsed = std::from_chars(rest.begin() + 1, rest.end(), result.port);
    if (rest.front() != ':' || parsed.ec != std::errc() || parsed.ptr != rest.end()) {
      refuse("the port must be a number from 0 to 65535");
    }
  }
  return result;
}

std::string HostPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::vector<HostPort> parse_url(std::string_view url) {
  constexpr std::string_view kScheme = "farspan://";
  std::vector<HostPort> nodes;
  for (std::size_t start = 0; start <= url.size();) {
    const std::size_t end = std::min(url.find(',', start), url.size());
    std::string_view item = trim(url.substr(start, end - start));
    if (lowercase(item).starts_with(kScheme)) item.remove_prefix(kScheme.size());
    if (item.find("://") != std::string_view::npos) {
      fail(ErrorCode::invalid_argument, "{} is not a pool; write it as farspan://HOST:PORT",
           quote(url));
    }
    if (item.ends_with('/')) item.remove_suffix(1);
    nodes.push_back(HostPort::parse(item));
    start = end + 1;
  }
  return nodes;
}

bool SocketAddress::is_loopback() const {
  if (storage.ss_family == AF_INET) return ntohl(v4(*this).sin_addr.s_addr) >> 24U == 127;
  const in6_addr& address = v6(*this);
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == 127);
}

bool SocketAddress::is_wildcard() const {
  if (storage.ss_family == AF_INET) return v4(*this).sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&v6(*this));
}

HostPort SocketAddress::numeric() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return {host.data(), ntohs(v4(*this).sin_port)};  // Both families keep the port there.
}

std::vector<SocketAddress> resolve(const HostPort& name, Duration limit) {
  Lookup lookup = look_up(name, AI_NUMERICHOST);
  if (lookup.status != 0) {
    // The resolver takes no deadline, so it runs on a thread that can be left behind.
    auto promise = std::make_shared<std::promise<Lookup>>();
    auto future = promise->get_future();
    start_thread("farspan-dns", [promise, name] { promise->set_value(look_up(name, 0)); }).detach();
    if (future.wait_for(limit) != std::future_status::ready) {
      fail(ErrorCode::unavailable, "looking up {} took over {}", name.host, format_duration(limit));
    }
    lookup = future.get();
  }
  if (lookup.status != 0) {
    fail(ErrorCode::unavailable, "cannot look up {}: {}", name.host, gai_strerror(lookup.status));
  }
  return lookup.addresses;
}

SocketAddress local_address(std::uint64_t node) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::string name = fmt::format("farspan-{:016x}", node);
  name.copy(&address.sun_path[1], name.size());
  return copy_address(&address, offsetof(sockaddr_un, sun_path) + 1 + name.size());
}

SocketAddress bound_address(int socket) {
  SocketAddress address{.size = sizeof(sockaddr_storage)};
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage), &address.size) != 0) {
    fail_errno("read a socket's address");
  }
  return address;
}

std::string own_host(const SocketAddress* peer) {
  if (peer != nullptr && !peer->is_loopback()) {
    // Connecting a UDP socket picks a route and sends nothing.
    const Descriptor probe(socket(peer->storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), peer->get(), peer->size) == 0) {
      return bound_address(probe.get()).numeric().host;
    }
  }
  std::string host = "127.0.0.1";
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail_errno("list the network interfaces");
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr != nullptr && item->ifa_addr->sa_family == AF_INET &&
        (item->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
      host = copy_address(item->ifa_addr, sizeof(sockaddr_in)).numeric().host;
      break;
    }
  }
  freeifaddrs(list);
  return host;
}

Endpoint Endpoint::tcp(const std::string& address, std::uint64_t node, Duration limit) {
  try {
    return {address, node, resolve(HostPort::parse(address), limit), {}};
  } catch (const Error& error) {
    return {printable(address), node, {}, error.what()};
  }
}

Endpoint Endpoint::local(const std::string& name, std::uint64_t node) {
  return {name, node, {local_address(node)}, {}};
}

bool is_local(std::uint64_t node) {
  const Descriptor probe("open a socket", [] {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  const SocketAddress address = local_address(node);
  return connect(probe.get(), address.get(), address.size) == 0 || errno == EAGAIN;
}

}  // namespace farspan::transport
