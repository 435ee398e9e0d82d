#include "transport/dpdk/pipe.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "transport/dpdk/outlet.hpp"
#include "transport/socket.hpp"

namespace farspan::transport::dpdk {
namespace {

/// After so many, the next hop may have another MAC address.
constexpr unsigned kProbesBeforeAsking = 4;
/// After so many, the peer's machine may have been restarted. A byte on the lifeline finds out.
constexpr unsigned kProbesBeforeTugging = 8;

Ip address_of(const protocol::PipeEnd& end) {
  const auto address = parse_ip(end.address);
  if (!address || end.id == 0 || end.mtu < kLeastDpdkMtu)
    fail(ErrorCode::protocol, "the other side has offered a DPDK pipe that cannot be");
  return *address;
}

}  // namespace

protocol::PipeEnd offer_pipe(const Station& station) {
  return {random_id(), format_ip(station.setup().ip), station.setup().mtu};
}

Pipe::Pipe(Station& station, Loop& loop, const protocol::PipeEnd& own,
           const protocol::PipeEnd& other, bool is_caller)
    : station_(station),
      id_(own.id),
      peer_id_(other.id),
      payload_bytes_(payload_bytes_for(std::clamp(other.mtu, kLeastDpdkMtu, own.mtu))),
      peer_{.ip = address_of(other)},
      next_hop_(is_caller ? station.setup().next_hop(peer_.ip) : 0),
      takes_cargo_(is_caller && station.placer_ && peer_.ip != station.self_.ip) {
  const std::lock_guard lock(station_.mutex_);
  if (peer_.ip == station_.self_.ip) {
    if (is_caller && !station_.pipes_.contains(peer_id_)) {
      fail(ErrorCode::unavailable,
           "its DPDK port has the address {} too; give each port its own --dpdk-address",
           other.address);
    }
    peer_.mac = station_.self_.mac;
  }
  outlet_ = station_.outlet_of(loop);
  station_.pipes_.emplace(id_, this);
}

Pipe::~Pipe() {
  await_placed();
  outlet_->loop().unwatch(lifeline_);
  const std::lock_guard lock(station_.mutex_);
  station_.pipes_.erase(id_);
  outlet_->forget(*this);
  receiver_.clear();
}

void Pipe::hold_lifeline(int socket) {
  outlet_->loop().watch(socket, EPOLLIN, *this);
  const std::lock_guard lock(station_.mutex_);
  lifeline_ = socket;
}

void Pipe::on_ready(std::uint32_t /*events*/) {
  std::array<std::byte, 256> tugs;
  iovec room{tugs.data(), tugs.size()};
  const ssize_t result = receive_some(lifeline_, {&room, 1});
  if (result >= 0) return;
  const std::lock_guard lock(station_.mutex_);
  outlet_->loop().unwatch(std::exchange(lifeline_, -1));
  ending_ = static_cast<int>(-result);
  outlet_->list(*this);
}

void Pipe::watch(std::uint32_t events, Loop::Watcher* watcher) {
  watcher_ = watcher;
  const std::lock_guard lock(station_.mutex_);
  wanted_events_ = events;
  outlet_->list(*this);
}

std::uint32_t Pipe::events() {
  if (awaits_placing_ && station_.placer_->has_reached(placing_mark_)) {
    awaits_placing_ = false;
    has_news_ = true;
  }
  const bool has_input = has_news_ || receiver_.front() != nullptr || ending_ != 0;
  return wanted_events_ & ((has_input && !awaits_placing_ ? EPOLLIN : 0U) |
                           (sender_.has_room() || ending_ != 0 ? EPOLLOUT : 0U));
}

// Sending.

ssize_t Pipe::send(std::span<iovec> parts, bool is_followed) {
  const std::lock_guard lock(station_.mutex_);
  if (ending_ != 0) return -ending_;
  ssize_t taken = 0;
  for (const iovec& part : parts) {
    for (Bytes rest(static_cast<const std::byte*>(part.iov_base), part.iov_len); !rest.empty();) {
      const std::span<std::byte> room = sender_.append(rest.size());
      if (room.empty()) {
        start_sending(false);
        return taken;
      }
      std::memcpy(room.data(), rest.data(), room.size());
      rest = rest.subspan(room.size());
      taken += static_cast<ssize_t>(room.size());
    }
  }
  start_sending(is_followed);
  return taken;
}

ssize_t Pipe::send_file(int file, off_t offset, std::size_t size) {
  const std::lock_guard lock(station_.mutex_);
  if (ending_ != 0) return -ending_;
  std::size_t taken = 0;
  // In batches, so that the peer starts on the first while the rest are read.
  for (bool has_room = true; has_room && taken < size; start_sending(false)) {
    std::array<iovec, 32> parts;
    std::size_t count = 0;
    std::size_t bytes = 0;
    while (count < parts.size() && taken + bytes < size) {
      const std::span<std::byte> room = sender_.append(size - taken - bytes);
      if (!(has_room = !room.empty())) break;
      parts.at(count++) = {room.data(), room.size()};
      bytes += room.size();
    }
    if (preadv(file, parts.data(), static_cast<int>(count), offset + static_cast<off_t>(taken)) !=
        static_cast<ssize_t>(bytes))
      return -(ending_ = EIO);
    taken += bytes;
  }
  return static_cast<ssize_t>(taken);
}

void Pipe::announce(std::size_t plain, std::size_t cargo) {
  const std::lock_guard lock(station_.mutex_);
  sender_.announce(plain, cargo);
}

void Pipe::start_sending(bool is_followed) {
  const Clock::time_point now = Clock::now();
  outlet_->be_active(now);
  if (is_followed) {
    station_.due_at_ = std::min(station_.due_at_, now + 50us);
    return;
  }
  pump(now);
  station_.flush();
}

void Pipe::pump(Clock::time_point now) {
  if (ending_ != 0) return;
  const bool has_way = peer_.mac != Mac{};
  Clock::time_point due_at = Clock::time_point::max();
  if (next_hop_ != 0 && (!has_way || sender_.unanswered_probes() >= kProbesBeforeAsking)) {
    if (now >= ask_at_) {
      station_.send_arp({.ip = next_hop_});
      ask_at_ = now + 4ms * (1U << std::min(questions_++, 6U));
    }
    due_at = ask_at_;
  }
  if (has_way) {
    while (const auto part = sender_.next(now)) {
      FrameHeader header{
          .pipe = peer_id_, .number = part->number, .serial = part->serial, .flags = part->flags};
      const bool has_data = header.has(FrameHeader::kData);
      if (has_data) receiver_.acknowledge(header);
      const Bytes payload = has_data ? part->payload : receiver_.acknowledge_fully(header);
      station_.send(peer_, header, payload);
      if (!has_data && sender_.unanswered_probes() >= kProbesBeforeTugging) tug();
      station_.counts_.resent += part->is_repeat ? 1 : 0;
    }
    if (now >= receiver_.acknowledge_at()) {
      FrameHeader header{.pipe = peer_id_, .serial = sender_.take_serial()};
      const Bytes held = receiver_.acknowledge_fully(header);
      station_.send(peer_, header, held);
    }
    due_at = std::min({due_at, sender_.probe_at(), receiver_.acknowledge_at()});
  }
  station_.due_at_ = std::min(station_.due_at_, due_at);
}

/// A failure shows when the lifeline is read.
void Pipe::tug() const {
  std::byte any{};
  iovec part{&any, 1};
  if (lifeline_ >= 0) static_cast<void>(send_some(lifeline_, {&part, 1}));
}

void Pipe::on_arp(const Party& from, Clock::time_point now) {
  if (next_hop_ == 0 || from.ip != next_hop_ || questions_ == 0) return;
  peer_.mac = from.mac;
  on_frames(now);
}

// Receiving.

bool Pipe::could_be_from_peer(const Parsed& frame) const {
  const FrameHeader& header = frame.header;
  const bool has_data = header.has(FrameHeader::kData);
  if (header.has(FrameHeader::kCargo) &&
      (!takes_cargo_ || !has_data || header.size % Sender::kCargoAlignment != 0))
    return false;
  return frame.from.ip == peer_.ip && frame.from.mac != Mac{} && header.size <= payload_bytes_ &&
         (!has_data || header.size != 0) && sender_.is_plausible(header);
}

Receiver::Verdict Pipe::note(const Parsed& frame, Clock::time_point now) {
  const FrameHeader& header = frame.header;
  const Receiver::Verdict verdict = receiver_.note(header, frame.is_marked, now);
  if (verdict != Receiver::Verdict::fresh) return verdict;
  has_heard_ = true;
  questions_ = 0;
  peer_.mac = frame.from.mac;
  sender_.on_acknowledgement(
      header, header.has(FrameHeader::kData) ? Bytes() : Bytes(frame.payload, header.size), now);
  return verdict;
}

void Pipe::on_frames(Clock::time_point now) {
  pump(now);
  outlet_->list(*this);
  outlet_->note_frames();
}

ssize_t Pipe::receive(std::span<iovec> parts) {
  const std::lock_guard lock(station_.mutex_);
  std::size_t got = 0;
  Parcel* parcel = receiver_.front();
  for (const iovec& part : parts) {
    std::span rest(static_cast<std::byte*>(part.iov_base), part.iov_len);
    for (; !rest.empty() && parcel != nullptr && !parcel->is_cargo(); parcel = receiver_.front()) {
      const std::size_t size = parcel->take(rest);
      rest = rest.subspan(size);
      got += size;
      if (parcel->size() == 0) receiver_.pop();
    }
  }
  return end_receiving(got, parcel != nullptr && parcel->is_cargo());
}

ssize_t Pipe::place(std::byte* destination, std::size_t size) {
  const std::lock_guard lock(station_.mutex_);
  Placer& placer = *station_.placer_;
  std::size_t got = 0;
  const auto fits = [&](const Parcel& parcel) {
    return parcel.is_cargo() && parcel.size() <= size - got;
  };
  Parcel* parcel = receiver_.front();
  for (; parcel != nullptr && fits(*parcel) && placer.has_room(); parcel = receiver_.front()) {
    if (destination != nullptr) placer.add(*parcel, destination + got);
    got += parcel->size();
    receiver_.pop();
  }
  placing_mark_ = placer.submit();
  return end_receiving(got, parcel != nullptr && !fits(*parcel));
}

ssize_t Pipe::end_receiving(std::size_t bytes, bool has_wrong_kind) {
  has_news_ = false;
  if (bytes == 0) return has_wrong_kind ? -EPROTO : -ending_;
  // There may be enough room again for the peer to be told.
  station_.due_at_ = std::min(station_.due_at_, receiver_.acknowledge_at());
  return static_cast<ssize_t>(bytes);
}

bool Pipe::has_placed() {
  if (placing_mark_ == 0) return true;
  const std::lock_guard lock(station_.mutex_);
  has_news_ = false;
  awaits_placing_ = !station_.placer_->has_reached(placing_mark_);
  if (awaits_placing_) outlet_->list(*this);
  return !awaits_placing_;
}

void Pipe::await_placed() {
  if (has_placed()) return;
  while (!has_placed()) std::this_thread::sleep_for(20us);
  // The watcher may have been waiting for this too.
  const std::lock_guard lock(station_.mutex_);
  has_news_ = true;
}

std::string Pipe::diagnose() const {
  const std::lock_guard lock(station_.mutex_);
  if (!station_.nic_.is_up()) {
    return station_.setup().is_memif() ? "; the DPDK port here has no link: a memif takes one "
                                         "client at a time, which must start again if its node does"
                                       : "; the DPDK port here has no link";
  }
  if (peer_.mac == Mac{}) {
    return fmt::format("; {} does not answer ARP, so check that both DPDK ports are on one network",
                       format_ip(next_hop_));
  }
  return (has_heard_ ? "" : "; no frame has come from " + format_ip(peer_.ip)) +
         "; if it is running, --dpdk-mtu may be more than the network carries";
}

}  // namespace farspan::transport::dpdk
