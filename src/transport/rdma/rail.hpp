#pragma once

#include "transport/rdma/board.hpp"
#include "transport/rdma/dialer.hpp"
#include "transport/rdma/flight.hpp"

namespace farspan::transport::rdma {

/// One NIC's queue pair to a node, and the flights on it. It counts as up only once a packet of
/// full size has come through, so a rail that is still broken never gets real work. All calls are
/// made on the loop.
class Rail final : QueuePair::Owner {
 public:
  /// Each call that is given a flight moves it to a list of its own.
  class Host {
   public:
    virtual void on_landed(Flight& flight) = 0;
    virtual void on_answered(Flight& flight, const protocol::Header& reply, Bytes message) = 0;
    /// The rail is gone from under it. Must not call back the link's users.
    virtual void on_stranded(Flight& flight) = 0;
    /// It has come up, gone down, or has room again. Must not call back the link's users.
    virtual void on_change(Rail& rail) = 0;

   protected:
    ~Host() = default;
  };

  struct Parts {
    Hub& hub;
    Link& socket;
    Board& board;
    Host& host;
    /// For messages.
    const std::string& node;
    /// How long work may go without any completion, for hardware that does not say that it failed.
    Duration patience;
  };

  Rail(const Parts& parts, std::size_t nic, Board::Meter& meter);
  ~Rail();

  [[nodiscard]] bool is_up() const { return state_ == State::up; }
  /// Why its latest try to connect failed, until it is up again or `dial` forgets it.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
  [[nodiscard]] bool has_partner() const { return !dialer_.way().empty(); }
  [[nodiscard]] NicSet as_set() const { return 1U << nic_; }
  [[nodiscard]] Clock::time_point progress_at() const { return progress_at_; }
  /// Whether its NIC has waited long for the other, which answers even if the node is frozen.
  [[nodiscard]] bool is_stuck() const;
  [[nodiscard]] bool has_reads() const { return !reads_.empty(); }
  [[nodiscard]] bool has_writes() const { return !writes_.empty(); }
  [[nodiscard]] const Flights& reads() const { return reads_; }
  [[nodiscard]] const Flights& writes() const { return writes_; }

  /// Starts to connect if it is down: at once if `is_needed`, or else when its pause is over. While
  /// `has_company` it keeps to the node's NIC that it had, so that it is back there when that is.
  void dial(bool is_needed, bool has_company);
  /// The node has closed its end, along with the socket.
  void on_socket_lost();

  [[nodiscard]] bool has_room(const Flight& flight) const;
  /// In how many nanoseconds the flight would be done here.
  [[nodiscard]] double cost(const Flight& flight, Clock::time_point now) const;
  /// Adds it to the chain. Throws, and leaves it where it is, if there is no staging for it.
  void start(Flight& flight);
  void post() {
    if (connection_.pair) connection_.pair->post();
  }
  /// Once this returns, the NIC does not touch the memory of the flight's exchange again. It waits
  /// a moment for the flight, and otherwise gives up the queue pair.
  void release(Flight& flight);

  /// Its reads are overdue. Until one lands it takes no more, and they do not hold up other nodes'.
  void mark_late();
  [[nodiscard]] bool is_late() const { return is_late_; }

 private:
  enum class State { down, dialing, probing, up };

  void start_read(Flight& flight);
  void start_write(Flight& flight);
  void probe();
  void note_joined(Dialer::Connection connection);
  void note_failed_try(const Error& error, bool has_more_ways);
  void note_progress(std::size_t bytes);
  void drop();
  void replace(const Error& cause, bool counts_against_flights);
  void watch();
  [[nodiscard]] std::byte* room(std::size_t slot) const {
    return rooms_.data() + slot * protocol::kRdmaReplyBytes;
  }
  void offer_room(std::size_t slot) const;

  void on_done(std::uint64_t number) override;
  void on_message(std::size_t slot, std::size_t bytes) override;
  void on_broken(ibv_wc_status status, std::uint64_t number) override;
  [[nodiscard]] bool is_idle() const override {
    return !connection_.pair || (!connection_.pair->is_working() && writes_.empty());
  }

  const Parts parts_;
  const std::size_t nic_;
  Board::Meter& meter_;
  State state_ = State::down;
  std::optional<Error> failure_;
  bool has_been_up_ = false;
  bool keeps_partner_ = false;
  Duration pause_{};
  Clock::time_point dial_at_;
  Dialer dialer_;
  Dialer::Connection connection_;
  /// For replies, and then for the probe.
  Bounce::Loan rooms_;

  Flights reads_;  // In the order of their work.
  Flights writes_;
  std::size_t read_bytes_ = 0;
  std::size_t write_bytes_ = 0;
  std::size_t unsignalled_bytes_ = 0;
  std::size_t credits_ = 1;
  bool is_late_ = false;

  /// In bytes a nanosecond, which is GB/s.
  double link_speed_ = 1;
  double speed_ = 0;
  double measured_bytes_ = 0;
  double measured_time_ = 0;
  Clock::time_point measured_at_;
  /// When a flight last ended, or the first began.
  Clock::time_point progress_at_;
  /// Likewise for any work.
  Clock::time_point worked_at_;
  Loop::Timer watchdog_{parts_.hub.loop, [this] { watch(); }};
};

}  // namespace farspan::transport::rdma
