#pragma once

#include <deque>

#include "base/units.hpp"
#include "transport/dpdk/frame.hpp"

namespace farspan::transport::dpdk {

/// How many parts of this size may be under way or wait to be read.
constexpr std::size_t window_for(std::size_t payload_bytes) {
  return std::min<std::size_t>(1024, 2_MiB / payload_bytes);
}

/// One end of a pipe's outgoing stream: cuts it into numbered parts, keeps them until they are
/// acknowledged, finds those that were lost, and keeps to the receiver's window and to what the
/// network carries. It has no clock and no port. docs/dpdk.md describes the rules.
class Sender {
 public:
  static constexpr std::size_t kCargoAlignment = 16;

  /// What to send next.
  struct Part {
    std::uint64_t number = 0;
    std::uint64_t serial = 0;
    std::uint32_t flags = 0;
    Bytes payload{};
    bool is_repeat = false;
  };

  explicit Sender(std::size_t payload_bytes);

  /// Says what the bytes after those announced so far are. Cargo is whole blocks, and goes in parts
  /// of its own, each of which lies within one of its runs.
  void announce(std::size_t plain, std::size_t cargo);
  /// Adds up to `wanted` bytes, which the caller then fills in. Empty if too many wait.
  [[nodiscard]] std::span<std::byte> append(std::size_t wanted);
  [[nodiscard]] bool has_room() const;

  /// Nothing if it has to wait. Without kData it is a probe, which only asks what has come.
  [[nodiscard]] std::optional<Part> next(Clock::time_point now);
  /// For a frame that only acknowledges.
  [[nodiscard]] std::uint64_t take_serial() { return ++serial_; }
  /// When `next` will have a probe.
  [[nodiscard]] Clock::time_point probe_at() const;

  /// Whether a receiver could have sent this.
  [[nodiscard]] bool is_plausible(const FrameHeader& header) const {
    return header.next <= unsent_ && header.echo <= serial_;
  }
  /// `held` has a bit for each part from `header.next` on.
  void on_acknowledgement(const FrameHeader& header, Bytes held, Clock::time_point now);

  [[nodiscard]] std::size_t congestion_window() const { return static_cast<std::size_t>(allowed_); }
  /// How many probes in a row have had no answer.
  [[nodiscard]] unsigned unanswered_probes() const { return probes_; }

 private:
  enum class State { unsent, flying, lost, delivered };

  struct Kept {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t size = 0;
    /// Cargo is sent only once it has this size.
    std::size_t capacity = 0;
    bool is_cargo = false;
    bool is_repeat = false;
    State state = State::unsent;
    std::uint64_t serial = 0;
    Clock::time_point sent_at{};
  };

  [[nodiscard]] Kept& kept(std::uint64_t number) { return parts_[number - first_]; }
  [[nodiscard]] bool has_whole_part() const;
  Part send(std::uint64_t number, Clock::time_point now);
  void settle(Kept& part, Clock::time_point now);
  void find_losses(std::uint64_t echo);
  void slow_down(std::uint64_t serial);

  const std::size_t payload_bytes_;
  const std::size_t window_;

  std::deque<Kept> parts_;
  std::vector<std::unique_ptr<std::byte[]>> spare_;
  /// The numbers of the first part that is kept, the first that was never sent, and the first that
  /// the receiver has no room for.
  std::uint64_t first_ = 0, unsent_ = 0, limit_;
  std::deque<std::uint64_t> lost_;
  std::size_t flying_ = 0;
  std::uint64_t serial_ = 0;

  /// Places in the stream: how far it has been filled and announced, and where cargo lies.
  std::uint64_t filled_ = 0, announced_ = 0;
  std::deque<std::pair<std::uint64_t, std::uint64_t>> cargo_;

  double allowed_, threshold_;
  /// It has already slowed down for the frames up to this one.
  std::uint64_t slowed_for_ = 0;
  Duration round_trip_{}, variation_{};
  Clock::time_point quiet_since_{};
  unsigned probes_ = 0;
};

}  // namespace farspan::transport::dpdk
