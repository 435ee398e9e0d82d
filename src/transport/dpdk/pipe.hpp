#pragma once

#include <sys/uio.h>

#include "protocol/messages.hpp"
#include "transport/dpdk/receiver.hpp"
#include "transport/dpdk/sender.hpp"
#include "transport/dpdk/station.hpp"

namespace farspan::transport::dpdk {

/// What a hello says of the pipe that a station would open.
[[nodiscard]] protocol::PipeEnd offer_pipe(const Station& station);

/// A reliable stream of bytes in a station's frames. It takes over from the TCP connection on which
/// it was agreed, which stays open as its lifeline: the kernel closes that when a process ends.
///
/// All calls are made on its loop. Those that move bytes return as socket.hpp's do.
class Pipe final : Loop::Watcher {
 public:
  /// Only the caller needs a way to the other: a node answers to where frames come from. Throws if
  /// `other` will not do.
  Pipe(Station& station, Loop& loop, const protocol::PipeEnd& own, const protocol::PipeEnd& other,
       bool is_caller);
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe();

  /// The socket outlives it, and carries nothing more.
  void hold_lifeline(int socket);
  /// As Loop::watch. With no events the watcher is not called.
  void watch(std::uint32_t events, Loop::Watcher* watcher);

  /// If `is_followed`, they may wait a moment for company.
  ssize_t send(std::span<iovec> parts, bool is_followed);
  ssize_t send_file(int file, off_t offset, std::size_t size);
  /// As Sender::announce. If it is called at all, it must be for all bytes.
  void announce(std::size_t plain, std::size_t cargo);
  /// Stops before cargo. If that comes first, the result is -EPROTO.
  ssize_t receive(std::span<iovec> parts);

  [[nodiscard]] bool takes_cargo() const { return takes_cargo_; }
  /// Starts putting cargo into the GPU's memory, or drops it if `destination` is null.
  ssize_t place(std::byte* destination, std::size_t size);
  /// Whether all of it is in place. If not, the watcher has no input until it is.
  [[nodiscard]] bool has_placed();
  void await_placed();

  /// A guess at why the peer is silent, to follow a message, or empty.
  [[nodiscard]] std::string diagnose() const;

 private:
  friend class Outlet;
  friend class Station;

  void on_ready(std::uint32_t events) override;

  // With the station's mutex held.
  [[nodiscard]] bool could_be_from_peer(const Parsed& frame) const;
  Receiver::Verdict note(const Parsed& frame, Clock::time_point now);
  void on_frames(Clock::time_point now);
  void tug() const;
  void on_arp(const Party& from, Clock::time_point now);
  /// Sends what may be sent, and tells the station when there will be more.
  void pump(Clock::time_point now);
  void start_sending(bool is_followed);
  ssize_t end_receiving(std::size_t bytes, bool has_wrong_kind);
  [[nodiscard]] std::uint32_t events();

  Station& station_;
  const std::uint64_t id_, peer_id_;
  const std::size_t payload_bytes_;
  Party peer_;
  /// Whom to ask for a MAC address. 0 for a node.
  const Ip next_hop_;
  const bool takes_cargo_;
  std::shared_ptr<Outlet> outlet_;
  int lifeline_ = -1;
  Loop::Watcher* watcher_ = nullptr;

  // Guarded by the station's mutex.
  Sender sender_{payload_bytes_};
  Receiver receiver_{window_for(payload_bytes_)};
  std::uint32_t wanted_events_ = 0;
  bool is_listed_ = false;
  bool has_heard_ = false;
  /// The errno with which the lifeline has ended.
  int ending_ = 0;
  Clock::time_point ask_at_{};
  unsigned questions_ = 0;
  std::uint64_t placing_mark_ = 0;
  bool awaits_placing_ = false;
  /// That wait has ended, and the watcher has yet to be told.
  bool has_news_ = false;
};

}  // namespace farspan::transport::dpdk
