#pragma once

#include <deque>

#include "base/units.hpp"
#include "transport/dpdk/frame.hpp"
#include "transport/dpdk/parcel.hpp"

namespace farspan::transport::dpdk {

/// One end of a pipe's incoming stream: puts parts in order, drops those that it has had, and says
/// when and what to acknowledge. It has no clock and no port.
class Receiver {
 public:
  enum class Verdict { fresh, replayed, out_of_window };

  explicit Receiver(std::size_t window) : window_(window), advertised_(window) {}

  /// Notes a frame. A fresh one with data is then to be given to `put`, or counts as lost.
  Verdict note(const FrameHeader& header, bool is_marked, Clock::time_point now);
  void put(std::uint64_t number, Parcel parcel);
  [[nodiscard]] bool is_next(std::uint64_t number) const { return number == next_; }

  /// The first part that has not been read, or null if that has yet to come.
  [[nodiscard]] Parcel* front() { return first_ < next_ ? &parts_.front() : nullptr; }
  void pop();
  /// Gives back the port's buffers. It is of no use afterwards.
  void clear() { parts_.clear(); }

  /// When it needs a frame of its own, unless one with data goes out first.
  [[nodiscard]] Clock::time_point acknowledge_at() const { return acknowledge_at_; }
  /// For a frame with data, which has no room to tell of parts beyond a gap.
  void acknowledge(FrameHeader& header);
  /// For one without. Returns its payload, which is valid until the next call.
  [[nodiscard]] Bytes acknowledge_fully(FrameHeader& header);

 private:
  [[nodiscard]] bool has_gap() const { return first_ + parts_.size() > next_; }
  /// The frame tells all that there is to tell.
  void conclude(FrameHeader& header);

  const std::size_t window_;
  std::deque<Parcel> parts_;
  /// The numbers of the first part that has not been read, the first that is missing, and the first
  /// that the sender knows of no room for.
  std::uint64_t first_ = 0, next_ = 0, advertised_;
  std::uint64_t highest_serial_ = 0;
  unsigned unacknowledged_ = 0;
  bool is_congested_ = false;
  Clock::time_point acknowledge_at_ = Clock::time_point::max();
  std::vector<std::byte> held_;
};

}  // namespace farspan::transport::dpdk
