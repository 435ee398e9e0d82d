#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "farspan/stats.hpp"
#include "transport/dpdk/placer.hpp"
#include "transport/dpdk/setup.hpp"
#include "transport/loop.hpp"

namespace farspan::transport::dpdk {

class Outlet;
class Pipe;

/// A port and the pipes that share it. It has no thread: each loop that has a pipe polls it for
/// all. Thread-safe; one mutex guards it, its pipes and its outlets.
class Station {
 public:
  static constexpr unsigned kBuffers = 8192;

  /// `nic` outlives it. `placer` may be null.
  Station(Nic& nic, Setup setup, std::unique_ptr<Placer> placer);
  /// After its pipes.
  ~Station();

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] PacketStats counts() const;
  /// Whether pipes can take cargo for that device.
  [[nodiscard]] bool places_on(const device::Backend* backend) const {
    return placer_ && &placer_->backend() == backend && !placer_->has_failed();
  }
  /// How cargo gets to the GPU, in words.
  [[nodiscard]] std::string describe_placing() const;

 private:
  friend class Outlet;
  friend class Pipe;

  // With the mutex held.
  [[nodiscard]] std::shared_ptr<Outlet> outlet_of(Loop& loop);
  /// Takes in what has come, and has the pipes send what is due.
  void poll(Clock::time_point now);
  void take_in(const Packet& packet, Clock::time_point now, bool is_own);
  bool deliver(const Packet& packet, const Parsed& frame, Clock::time_point now, bool is_own);
  /// If there is no buffer or the port is stuck, the frame is lost like any other.
  void send(const Party& to, const FrameHeader& header, Bytes payload);
  void send_arp(const Party& to);
  [[nodiscard]] Packet allocate();
  void flush();

  const Setup setup_;
  Nic& nic_;
  const Party self_;
  const std::unique_ptr<Placer> placer_;

  mutable std::mutex mutex_;
  Lender lender_{&nic_};
  std::unordered_map<std::uint64_t, Pipe*> pipes_;
  std::map<Loop*, std::weak_ptr<Outlet>> outlets_;
  /// Those that have had frames in this poll.
  std::vector<Pipe*> stirred_;
  /// No pipe has anything to do by itself before this.
  Clock::time_point due_at_ = Clock::time_point::max();
  std::vector<Packet> outbox_;
  /// From a client to a node of the same process, or back.
  std::vector<Packet> own_frames_;
  PacketStats counts_;
};

}  // namespace farspan::transport::dpdk
