#include "transport/dpdk/receiver.hpp"

namespace farspan::transport::dpdk {
namespace {

/// Long enough for a reply, or the next request, to carry the acknowledgement.
constexpr Duration kDelay = 200us;
constexpr unsigned kMostUnacknowledged = 16;
constexpr Clock::time_point kAtOnce{};

}  // namespace

Receiver::Verdict Receiver::note(const FrameHeader& header, bool is_marked, Clock::time_point now) {
  const std::uint64_t number = header.number;
  const bool is_latest = header.serial > highest_serial_;
  const bool has_data = header.has(FrameHeader::kData);
  if (has_data && number >= first_ + window_) return Verdict::out_of_window;
  const bool is_known =
      number < next_ || (number < first_ + parts_.size() && parts_[number - first_].size() != 0);
  // A replay gets no answer. A part that was sent again in vain does.
  if (!is_latest && (!has_data || is_known)) return Verdict::replayed;
  if (is_latest) highest_serial_ = header.serial;
  is_congested_ |= is_marked;
  if (has_data) acknowledge_at_ = std::min(acknowledge_at_, now + kDelay);
  const bool is_irregular = has_data && (number != next_ || has_gap());
  if (header.has(FrameHeader::kAsks) || is_marked || is_irregular ||
      (has_data && ++unacknowledged_ >= kMostUnacknowledged))
    acknowledge_at_ = kAtOnce;
  return has_data && is_known ? Verdict::replayed : Verdict::fresh;
}

void Receiver::put(std::uint64_t number, Parcel parcel) {
  if (number - first_ >= parts_.size()) parts_.resize(number - first_ + 1);
  parts_[number - first_] = std::move(parcel);
  while (has_gap() && parts_[next_ - first_].size() != 0) ++next_;
}

void Receiver::pop() {
  parts_.pop_front();
  if (++first_ + window_ - advertised_ >= window_ / 4) acknowledge_at_ = kAtOnce;
}

void Receiver::acknowledge(FrameHeader& header) {
  advertised_ = first_ + window_;
  header.next = next_;
  header.window = advertised_ - next_;
  if (!has_gap()) conclude(header);
}

void Receiver::conclude(FrameHeader& header) {
  header.echo = highest_serial_;
  if (std::exchange(is_congested_, false)) header.flags |= FrameHeader::kCongested;
  unacknowledged_ = 0;
  acknowledge_at_ = Clock::time_point::max();
}

Bytes Receiver::acknowledge_fully(FrameHeader& header) {
  acknowledge(header);
  conclude(header);
  const std::size_t count = first_ + parts_.size() - next_;
  held_.assign(divide_up(count, 8), {});
  for (std::size_t bit = 0; bit < count; ++bit) {
    if (parts_[next_ - first_ + bit].size() != 0) held_[bit / 8] |= std::byte{1} << bit % 8;
  }
  return held_;
}

}  // namespace farspan::transport::dpdk
