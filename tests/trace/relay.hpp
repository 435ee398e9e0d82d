#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <thread>

#include "farspan/node.hpp"
#include "transport/socket.hpp"

namespace farspan::test {

/// A node in this process, whose replies come over a long or a narrow link on loopback.
class RelayedNode {
 public:
  /// `settings` are completed with the addresses.
  explicit RelayedNode(ServeOptions settings = {});
  ~RelayedNode();

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] std::string url() const { return "farspan://" + address_; }

  std::atomic<Duration> delay{};
  /// For all connections together. 0 is no limit.
  std::atomic<std::uint64_t> bytes_per_second{0};

 private:
  struct Parcel {
    Clock::time_point due;
    std::string bytes;
  };
  /// One direction of a connection.
  struct Flow {
    int from = -1;
    int to = -1;
    std::deque<Parcel> parcels{};
  };
  struct Pair {
    Descriptor client;
    Descriptor node;
    Flow requests{client.get(), node.get()};
    Flow replies{node.get(), client.get()};
  };

  void turn();
  /// Returns false once the connection has ended.
  bool pass(Flow& flow, bool is_shaped);

  const Descriptor listener_;
  const std::string address_;
  const transport::SocketAddress target_;
  std::list<Pair> pairs_;
  Clock::time_point free_at_;
  std::atomic<bool> is_over_{false};
  std::thread thread_;
  std::optional<Node> node_;
};

}  // namespace farspan::test
