#pragma once

#include "transport/line/lifeline.hpp"
#include "transport/line/line.hpp"
#include "transport/rdma/queue_pair.hpp"

namespace farspan::transport {

/// A line on a queue pair. Messages are copied into packets, which are sent to rooms that the other
/// end has offered, so no caller's memory is registered and none is open to the other end.
class RdmaLine final : public Line, rdma::QueuePair::Owner {
 public:
  using Done = std::function<void(const Error*)>;

  RdmaLine(rdma::Completions& completions, std::size_t nic, const std::string& gid,
           LineOptions options, std::optional<std::uint16_t> partition = {});
  ~RdmaLine() override { pair_->close(); }

  // Setting up, in this order. One end probes. Neither `done` may destroy the line.

  [[nodiscard]] const protocol::RdmaEnd& end() const { return pair_->end(); }
  [[nodiscard]] rdma::QueuePair::Place probe_place() const;
  void join(const protocol::RdmaEnd& other, Done done);
  /// Reads the other end's `probe_place`, to see whether packets get through.
  void probe(rdma::QueuePair::Place place, Done done);
  /// `socket` leads to the other end.
  void start(Channel socket);

  bool send(const Envelope& envelope, const std::byte* payload) override;
  const Envelope* peek() override;
  const std::byte* receive(std::byte* target) override;
  void pop() override;
  bool flush() override;
  /// Its queue pair sees to that.
  void arm() override {}

 private:
  /// The packets that may be on their way, and a few more rooms for those that only give credit.
  static constexpr std::size_t kPackets = 8;
  static constexpr std::size_t kRooms = kPackets + 4;

  struct Arrival {
    std::size_t room = 0;
    std::size_t bytes = 0;
  };

  /// The rooms come first, then the packets to send, and then one for credits and the probe.
  [[nodiscard]] std::byte* slot(std::size_t index) const;
  [[nodiscard]] rdma::QueuePair::Place place(const std::byte* data) const;
  void offer(std::size_t room);
  void post(std::byte* packet, std::size_t bytes);
  void post_packet();
  [[nodiscard]] bool is_delivered() const;
  void check_peer() const;

  void on_done(std::uint64_t number) override;
  void on_message(std::size_t room, std::size_t bytes) override;
  void on_broken(ibv_wc_status status, std::uint64_t number) override;
  void on_lull() override { options_.on_wake(); }
  [[nodiscard]] bool is_idle() const override { return false; }

  Loop& loop_;
  const rdma::Nic& nic_;
  const LineOptions options_;
  const rdma::Pinned memory_;
  const std::shared_ptr<rdma::QueuePair> pair_;
  Done on_probed_;
  std::optional<Lifeline> lifeline_;
  /// Why nothing more will come.
  std::string ending_;
  /// The last packets may be reported after the socket's end.
  Loop::Timer last_call_;

  std::uint64_t sent_ = 0;
  std::uint64_t credited_ = 0;
  std::uint64_t done_ = 0;
  /// The number of the work that last sent each packet.
  std::array<std::uint64_t, kPackets> work_{};
  std::size_t filled_ = 0;

  std::deque<Arrival> arrivals_;
  std::size_t read_ = 0;
  bool is_checked_ = false;
  std::uint64_t freed_ = 0;
  std::uint64_t freed_as_told_ = 0;
};

}  // namespace farspan::transport
