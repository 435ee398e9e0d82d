#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "transport/address.hpp"
#include "transport/connection.hpp"

namespace farspan::transport {

/// Accepts connections and spreads them over its threads.
class Server {
 public:
  struct Options {
    Connection::Identity identity;
    unsigned threads = 1;
    Duration spin{};
    /// Turns away other processes on Unix sockets.
    bool own_process_only = false;
    /// For Uplink.
    std::uint64_t bandwidth = 0;
  };
  using HandlerFactory = std::function<std::unique_ptr<Handler>()>;

  /// Takes over sockets from `listen_on`.
  Server(Options options, std::vector<Descriptor> listeners, HandlerFactory make_handler);
  ~Server();

  /// Until this is called, connections wait in the backlog.
  void start();
  /// Closes every socket and destroys the handlers. Deferred replies may still be called, and do
  /// nothing, until the server is destroyed.
  void stop();

  /// Null if it has no DPDK port.
  [[nodiscard]] const dpdk::Station* station() const { return options_.identity.station; }
  /// The connections that have been turned away before their hello was accepted.
  [[nodiscard]] std::uint64_t refusals() const { return refusals_; }

 private:
  class Listener;
  struct Thread {
    explicit Thread(Duration spin) : loop("farspan-serve", spin) {}
    Loop loop;
    // On `loop` only.
    Shares shares;
    std::unordered_map<Connection*, std::shared_ptr<Connection>> connections;
    /// The oldest first. Some are strangers no more.
    std::deque<std::weak_ptr<Connection>> strangers;
    Loop::Timer sweeper{loop, [this] { sweep(); }};

    void sweep();
    void bound_strangers(std::size_t most);
  };

  void adopt(Descriptor socket, bool is_unix);

  const Options options_;
  const HandlerFactory make_handler_;
  const std::size_t most_strangers_;  // For each thread.
  Uplink uplink_{options_.bandwidth};
  std::atomic<std::uint64_t> refusals_{0};
  std::deque<Thread> threads_;
  std::list<Listener> listeners_;  // This and the next on the first thread only.
  std::size_t accepted_ = 0;
};

}  // namespace farspan::transport
