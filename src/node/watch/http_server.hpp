#pragma once

#include <list>
#include <memory>
#include <string>

#include "transport/loop.hpp"

namespace farspan::node {

struct Page {
  int status = 200;
  std::string text{};
  std::string_view type = "text/plain; charset=utf-8";
};

/// Answers one GET or HEAD on each connection, all on one thread, so that a slow caller holds
/// nothing but its socket. Callers are bounded in number, in time and in what they may send.
class HttpServer {
 public:
  /// Any thread may call it, until the server is destroyed.
  using Respond = std::function<void(std::shared_ptr<const Page>)>;
  /// Must not block or throw.
  using Router = std::function<void(std::string_view path, Respond respond)>;

  /// For a caller to send its request and take the reply.
  static constexpr Duration kLongestVisit = std::chrono::seconds(10);
  /// For the router to respond. After that the caller gets 503.
  static constexpr Duration kPatience = std::chrono::seconds(2);

  /// Takes over a socket from `listen_on`. `overdue` gives the text of that 503.
  HttpServer(Descriptor listener, Router router,
             std::function<std::string(std::string_view path)> overdue);
  ~HttpServer();

  /// Closes every socket. A Respond does nothing from then on.
  void stop();

 private:
  class Visit;
  struct Door final : transport::Loop::Watcher {
    explicit Door(HttpServer& own_server) : server(own_server) {}
    void on_ready(std::uint32_t /*events*/) override { server.accept(); }
    HttpServer& server;
  };

  void open();
  void accept();
  void make_room();

  const Router router_;
  const std::function<std::string(std::string_view)> overdue_;
  const std::size_t most_visits_;
  Descriptor listener_;
  transport::Loop loop_{"farspan-http", {}};
  // On `loop_` only.
  Door door_{*this};
  transport::Loop::Timer reopener_{loop_, [this] { open(); }};
  std::list<std::shared_ptr<Visit>> visits_;  // The oldest first.
};

}  // namespace farspan::node
