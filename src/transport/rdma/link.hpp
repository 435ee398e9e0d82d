#pragma once

#include <deque>

#include "transport/pace.hpp"
#include "transport/rdma/credits.hpp"
#include "transport/rdma/rail.hpp"

namespace farspan::transport::rdma {

/// A link that moves blocks over a rail from each NIC, and leaves all other requests to a socket.
/// Reads and writes wait apart, since only writes need the node's process to be running.
class RdmaLink final : public Link, Rail::Host, Gate::Source {
 public:
  struct Options : LinkOptions {
    /// How messages name the node.
    std::string node;
    /// Which of the board's links this is.
    std::size_t index = 0;
    /// Whether blocks go through the socket while no rail works. Otherwise they fail.
    bool falls_back = false;
  };

  /// Call `on_socket_lost` whenever the socket's connection has ended.
  RdmaLink(Hub& hub, Link& socket, Board& board, Options options);
  ~RdmaLink() override { hub_.gate.forget(*this); }

  /// Calls `done` once a rail is up or all have failed, which may be at once.
  void connect(std::function<void(const Error*)> done);
  void on_socket_lost();

  void submit(Exchange& exchange) override;
  void withdraw(Exchange& exchange) override;
  bool is_prompt() override;

 private:
  [[nodiscard]] Flights& queue(Gate::Kind kind) { return queues_[static_cast<std::size_t>(kind)]; }
  [[nodiscard]] bool has_waiting() const;
  [[nodiscard]] bool any_rail(bool (Rail::*is)() const) const;
  void dial(bool is_needed);
  void settle();
  void divert(Flight& flight);
  Exchange* let_go(Flight& flight);
  Exchange* retire(Flight& flight);
  static void deliver(const Flight& flight);

  std::size_t peek(Gate::Kind kind) override;
  void start(Gate::Kind kind) override;
  bool post() override;
  Rail* choose_rail(const Flight& flight, NicSet nics);

  void on_landed(Flight& flight) override;
  void on_answered(Flight& flight, const protocol::Header& reply, Bytes message) override;
  void on_stranded(Flight& flight) override;
  void on_change(Rail& rail) override;

  [[nodiscard]] Clock::time_point silent_since(bool of_writes, Clock::time_point now) const;
  [[nodiscard]] Clock::time_point late_at(const Exchange& exchange, Clock::time_point since) const;
  [[nodiscard]] Clock::time_point expiry(const Exchange& exchange, Clock::time_point since) const;
  void watch(const Exchange& exchange, Clock::time_point since);
  void publish_silence() const;
  void check_waits();

  Hub& hub_;
  Link& socket_;
  Board& board_;
  const Options options_;

  Flights spare_;
  std::array<Flights, 3> queues_;  // By kind.
  /// Those that cannot go over a rail.
  Flights diverted_;
  std::deque<Rail> rails_;
  /// Those that are up.
  NicSet up_ = 0;
  /// Why no rail works, once all have failed to connect.
  std::optional<Error> outage_;
  std::vector<std::function<void(const Error*)>> connecting_;
  std::array<Rail*, 3> chosen_{};  // By `peek`, for each kind.
  /// For reads, then for writes.
  std::array<Credits, 2> credits_{{{hub_.loop, socket_, false, [this] { hub_.gate.wake(*this); }},
                                   {hub_.loop, socket_, true, [this] { hub_.gate.wake(*this); }}}};
  Loop::Timer nudger_{hub_.loop, [this] { hub_.gate.wake(*this); }};
  Loop::Chore settler_{hub_.loop, [this] { settle(); }};

  // For reads, then for writes.
  std::array<Clock::time_point, 2> heard_at_;
  std::array<std::size_t, 2> awaited_{};
  /// A read has been late, and none has landed since.
  bool is_overdue_ = false;
  /// Since a rail last came up.
  bool has_timed_out_ = false;
  bool has_lacked_staging_ = false;
  Pace pace_{options_.slow_after};
  Loop::Timer watchdog_{hub_.loop, [this] { check_waits(); }};
};

}  // namespace farspan::transport::rdma
