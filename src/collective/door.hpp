#pragma once

#include <list>

#include "collective/talk.hpp"

namespace farspan::collective {

/// How to reach rank 0, and what makes the group's key.
struct Ticket {
  std::uint64_t door = 0;
  std::string nonce;
  std::string address;

  [[nodiscard]] std::string text() const;
  /// Nothing if it is malformed.
  [[nodiscard]] static std::optional<Ticket> parse(std::string_view text);
};

/// A rank's two listening sockets: one for its own machine, and one for TCP.
struct Doorway {
  /// On a free port of `host`, which must be this machine's.
  Doorway(const std::string& host, Duration limit);

  /// For the group that this one is to host.
  [[nodiscard]] Ticket make_ticket() const;

  std::uint64_t number = 0;
  std::string address;
  std::array<Descriptor, 2> sockets;
};

/// Takes connections, and hands on those that know the group's key, with their first message. All
/// calls are made on the loop.
class Door final : transport::Loop::Watcher {
 public:
  using OnCaller = std::function<void(std::shared_ptr<Talk>, GroupMessage&)>;

  /// It outlives the talks that it hands on. `size` is the group's.
  Door(transport::Loop& loop, Doorway doorway, const protocol::Secret& secret, unsigned size,
       OnCaller on_caller);
  ~Door() { shut(); }

  /// Refuses connections from now on.
  void shut();
  [[nodiscard]] const protocol::Secret& secret() const { return secret_; }

 private:
  void on_ready(std::uint32_t events) override;
  void watch();
  void admit(Descriptor socket);

  transport::Loop& loop_;
  Doorway doorway_;
  const protocol::Secret secret_;
  const std::size_t most_strangers_;
  const OnCaller on_caller_;
  /// Those that have yet to say anything, oldest first.
  std::list<std::shared_ptr<Talk>> strangers_;
  transport::Loop::Timer retry_{loop_, [this] { watch(); }};
  bool has_warned_ = false;
};

}  // namespace farspan::collective
