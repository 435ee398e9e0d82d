#include "transport/dpdk/sender.hpp"

#include <utility>

#include "codec/stripes.hpp"

namespace farspan::transport::dpdk {
namespace {

/// A part is lost once a frame has come that was sent so many later.
constexpr std::uint64_t kReordering = 3;
constexpr double kFirstWindow = 32, kLeastWindow = 4, kSlowDown = 0.7;
/// Longer than a peer sleeps and holds back an acknowledgement.
constexpr Duration kLeastSilence = 2ms;
constexpr Duration kLongestSilence = 200ms;
constexpr std::size_t kLeastKeptBytes = 256_KiB;
constexpr std::size_t kMostSpare = 32;

}  // namespace

Sender::Sender(std::size_t payload_bytes)
    : payload_bytes_(payload_bytes),
      window_(window_for(payload_bytes)),
      limit_(window_),
      allowed_(kFirstWindow),
      threshold_(static_cast<double>(window_)) {}

void Sender::announce(std::size_t plain, std::size_t cargo) {
  announced_ += plain + cargo;
  if (cargo != 0) cargo_.emplace_back(announced_ - cargo, announced_);
}

bool Sender::has_room() const {
  return parts_.size() < congestion_window() + kLeastKeptBytes / payload_bytes_;
}

std::span<std::byte> Sender::append(std::size_t wanted) {
  if (!cargo_.empty() && cargo_.front().second == filled_) cargo_.pop_front();
  const bool is_cargo = !cargo_.empty() && cargo_.front().first <= filled_;
  if (!is_cargo && !cargo_.empty()) wanted = std::min(wanted, cargo_.front().first - filled_);
  const bool goes_on = unsent_ < first_ + parts_.size() && parts_.back().is_cargo == is_cargo &&
                       parts_.back().size < parts_.back().capacity;
  if (!goes_on) {
    if (wanted == 0 || !has_room()) return {};
    Kept part{.bytes = {}, .capacity = payload_bytes_, .is_cargo = is_cargo};
    if (is_cargo) {
      const auto [start, end] = cargo_.front();
      part.capacity = std::min({payload_bytes_ / kCargoAlignment * kCargoAlignment, end - filled_,
                                codec::kRunBytes - (filled_ - start) % codec::kRunBytes});
    }
    if (spare_.empty())
      spare_.push_back(std::make_unique_for_overwrite<std::byte[]>(payload_bytes_));
    part.bytes = std::move(spare_.back());
    spare_.pop_back();
    parts_.push_back(std::move(part));
  }
  Kept& last = parts_.back();
  const std::span room(last.bytes.get() + last.size, std::min(wanted, last.capacity - last.size));
  last.size += room.size();
  filled_ += room.size();
  return room;
}

bool Sender::has_whole_part() const {
  if (unsent_ == first_ + parts_.size()) return false;
  const Kept& part = parts_[unsent_ - first_];
  return !part.is_cargo || part.size == part.capacity;
}

std::optional<Sender::Part> Sender::next(Clock::time_point now) {
  // It may have come after all.
  while (!lost_.empty() && (lost_.front() < first_ || kept(lost_.front()).state != State::lost))
    lost_.pop_front();
  if (flying_ < congestion_window()) {
    if (!lost_.empty()) {
      const std::uint64_t number = lost_.front();
      lost_.pop_front();
      return send(number, now);
    }
    if (unsent_ < limit_ && has_whole_part()) return send(unsent_++, now);
  }
  if (now < probe_at()) return std::nullopt;
  quiet_since_ = now;
  ++probes_;
  // The answer then settles the fate of all that is flying.
  serial_ += kReordering;
  return Part{.serial = serial_, .flags = FrameHeader::kAsks};
}

Sender::Part Sender::send(std::uint64_t number, Clock::time_point now) {
  Kept& part = kept(number);
  part.is_repeat = part.state == State::lost;
  part.state = State::flying;
  part.serial = ++serial_;
  part.sent_at = quiet_since_ = now;
  const bool asks = 2 * ++flying_ >= congestion_window() || part.is_repeat;
  return {number, part.serial,
          FrameHeader::kData | (part.is_cargo ? FrameHeader::kCargo : 0U) |
              (asks ? FrameHeader::kAsks : 0U),
          Bytes(part.bytes.get(), part.size), part.is_repeat};
}

Clock::time_point Sender::probe_at() const {
  // The frame that opens the receiver's window may be lost too.
  if (flying_ == 0 && !has_whole_part()) return Clock::time_point::max();
  const Duration silence = kLeastSilence + round_trip_ + 4 * variation_;
  return quiet_since_ +
         std::min<Duration>(silence * (1U << std::min(probes_, 7U)), kLongestSilence);
}

void Sender::on_acknowledgement(const FrameHeader& header, Bytes held, Clock::time_point now) {
  const std::uint64_t next = header.next;
  limit_ = std::max(limit_, next + std::min<std::size_t>(header.window, window_));
  for (; first_ < next; ++first_, parts_.pop_front()) {
    settle(parts_.front(), now);
    if (spare_.size() < kMostSpare) spare_.push_back(std::move(parts_.front().bytes));
  }
  for (std::uint64_t number = first_; number < std::min(unsent_, next + 8 * held.size());
       ++number) {
    const std::size_t bit = number - next;
    if ((std::to_integer<unsigned>(held[bit / 8]) >> bit % 8 & 1U) != 0) settle(kept(number), now);
  }
  if (header.has(FrameHeader::kCongested)) slow_down(header.echo != 0 ? header.echo : serial_);
  find_losses(header.echo);
  if (flying_ != 0 || header.window != 0) probes_ = 0;
}

void Sender::settle(Kept& part, Clock::time_point now) {
  if (std::exchange(part.state, State::delivered) != State::flying) return;
  // A window that is not used says nothing about the network.
  if (2 * flying_-- >= congestion_window() && part.serial > slowed_for_) {
    allowed_ += allowed_ < threshold_ ? 2 : 2 / allowed_;
    allowed_ = std::min(allowed_, static_cast<double>(window_));
  }
  quiet_since_ = now;
  if (part.is_repeat || probes_ != 0) return;
  const Duration sample = now - part.sent_at;
  variation_ += (std::chrono::abs(sample - round_trip_) - variation_) / 4;
  round_trip_ += (sample - round_trip_) / 8;
}

void Sender::find_losses(std::uint64_t echo) {
  for (std::uint64_t number = first_; number < unsent_; ++number) {
    Kept& part = kept(number);
    const bool is_overtaken = part.serial + kReordering <= echo;
    // All that follow were sent later.
    if (!is_overtaken && !part.is_repeat) return;
    if (!is_overtaken || part.state != State::flying) continue;
    part.state = State::lost;
    --flying_;
    lost_.push_back(number);
    slow_down(part.serial);
  }
}

void Sender::slow_down(std::uint64_t serial) {
  if (serial <= slowed_for_) return;
  slowed_for_ = serial_;
  threshold_ = allowed_ = std::max(allowed_ * kSlowDown, kLeastWindow);
}

}  // namespace farspan::transport::dpdk
