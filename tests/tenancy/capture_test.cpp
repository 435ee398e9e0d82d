// What the network's path sees. The test's own relay stands in front of a node.

#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <mutex>

#include "tenancy/lines.hpp"

namespace farspan::test {
namespace {

/// Passes connections on to one address, and keeps what goes through.
class Tap {
 public:
  [[nodiscard]] std::string address() const {
    return transport::bound_address(listener_.get()).numeric().text();
  }

  void pass_to(const std::string& target) {
    acceptor_ = std::jthread([this, to = socket_address(target)](const std::stop_token& stop) {
      while (await(listener_.get(), stop)) {
        Ends& ends = ends_.emplace_back();
        ends[0] = Descriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        ends[1] = Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
        if (::connect(ends[1].get(), to.get(), to.size) != 0) shutdown(ends[0].get(), SHUT_RDWR);
        for (const int from : {0, 1}) {
          pumps_.emplace_back([this, &ends, from](const std::stop_token& own) {
            pump(ends.at(from).get(), ends.at(1 - from).get(), own);
          });
        }
      }
    });
  }

  [[nodiscard]] bool has_seen(std::string_view text) {
    const std::lock_guard lock(mutex_);
    return std::any_of(streams_.begin(), streams_.end(), [&](const auto& stream) {
      return stream.second.find(text) != std::string::npos;
    });
  }

 private:
  using Ends = std::array<Descriptor, 2>;

  static bool await(int socket, const std::stop_token& stop) {
    for (pollfd readable{socket, POLLIN, 0}; !stop.stop_requested();) {
      if (poll(&readable, 1, 10) == 1) return true;
    }
    return false;
  }

  void pump(int from, int to, const std::stop_token& stop) {
    for (std::string part(64_KiB, '\0'); await(from, stop);) {
      const ssize_t got = recv(from, part.data(), part.size(), 0);
      if (got <= 0) break;
      {
        const std::lock_guard lock(mutex_);
        streams_[from].append(part, 0, got);
      }
      if (send(to, part.data(), got, MSG_NOSIGNAL) != got) break;
    }
    shutdown(to, SHUT_RDWR);
  }

  const Descriptor listener_ = transport::listen_on(socket_address("127.0.0.1:0"));
  std::mutex mutex_;
  std::map<int, std::string> streams_;  // Guarded by `mutex_`.
  std::list<Ends> ends_;
  std::list<std::jthread> pumps_;
  std::jthread acceptor_;
};

TEST_P(TenantsOnTcp, ACaptureShowsNoNamesAndWithTlsDataNoBytes) {
  enum Guard { none, tokens, tls_by_client, tls_by_node };
  const std::string data = marked(300_KiB);
  for (const Guard guard : {none, tokens, tls_by_client, tls_by_node}) {
    SCOPED_TRACE(guard);
    Tap tap;
    std::vector<std::string> flags{"--secret-file", secret};
    if (guard == none) flags.clear();
    if (guard == tls_by_node) flags.emplace_back("--tls-data");
    const ReservedPort port(INADDR_LOOPBACK);
    const std::string behind = "127.0.0.1:" + std::to_string(port.number);
    tap.pass_to(behind);
    Cluster nodes(0, 0, flags);
    nodes.add_node(8_MiB, behind, {"--advertise", tap.address()});
    // It reaches the catalog through the relay.
    nodes.add_node(8_MiB);

    ConnectOptions options{.transport = Transport::tcp, .tls_data = guard == tls_by_client};
    std::string token = "none";
    if (guard != none) {
      token = farspan::connect(nodes.url(), {.secret_file = secret}).add_tenant("ann");
      options.token_file = file("ann", token);
    }
    for (const std::size_t gateway : {0, 1}) {
      Pool pool = farspan::connect(nodes.url(gateway), options);
      Region region = pool.create("a region's name", data.size(), {.label = tap.address()});
      region.write(0, data).wait();
      EXPECT_TRUE(has_mark(transport::text_of(read_all(region))));
      Store store = pool.store("a store's name", {.copies = 2});
      store.put("key", data);
      Bytes back(data.size());
      EXPECT_TRUE(store.get("key", back));
      pool.remove("a region's name");
    }
    EXPECT_EQ(tap.has_seen("a region's name"), guard == none);
    EXPECT_EQ(tap.has_seen("a store's name"), guard == none);
    EXPECT_EQ(tap.has_seen(kMark), guard == none || guard == tokens);
    if (guard == none) continue;
    const protocol::Key key = protocol::Credential::read_token(folder / "ann").key;
    EXPECT_FALSE(tap.has_seen(transport::text_of(std::as_bytes(std::span(key)))));
    EXPECT_FALSE(tap.has_seen(token.substr(token.rfind('.'))));
  }
}

}  // namespace
}  // namespace farspan::test
