// A packet starts with how many of the other end's have been freed. Envelopes and payloads follow.

#include "transport/line/rdma_line.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"

namespace farspan::transport {
namespace {

constexpr std::size_t kPacketHeadBytes = 32;

constexpr std::size_t packed_bytes(std::size_t payload) {
  return sizeof(Envelope) + round_up(payload, sizeof(Envelope));
}

constexpr std::size_t packet_bytes(const LineOptions& options) {
  return kPacketHeadBytes + packed_bytes(options.message_bytes);
}

}  // namespace

RdmaLine::RdmaLine(rdma::Completions& completions, std::size_t nic, const std::string& gid,
                   LineOptions options, std::optional<std::uint16_t> partition)
    : loop_(completions.loop()),
      nic_(completions.fabric().nics().at(nic)),
      options_(std::move(options)),
      memory_(completions.fabric(), (kRooms + kPackets) * packet_bytes(options_) + 64, 1U << nic),
      pair_(std::make_shared<rdma::QueuePair>(
          completions, nic_, gid, static_cast<rdma::QueuePair::Owner&>(*this), partition)),
      last_call_(loop_, [this] {
        if (ending_.empty()) ending_ = "it was closed";
        options_.on_wake();
      }) {
  static_assert(kRooms <= protocol::kRdmaCredits);
  for (std::size_t room = 0; room < kRooms; ++room) offer(room);
}

std::byte* RdmaLine::slot(std::size_t index) const {
  return memory_.data() + index * packet_bytes(options_);
}

rdma::QueuePair::Place RdmaLine::place(const std::byte* data) const {
  return pair_->local(data, memory_.keys());
}

void RdmaLine::offer(std::size_t room) {
  pair_->offer_room(room, place(slot(room)), packet_bytes(options_));
}

rdma::QueuePair::Place RdmaLine::probe_place() const {
  return {place(slot(kRooms + kPackets)).address, memory_.keys().remote_key(nic_)};
}

void RdmaLine::join(const protocol::RdmaEnd& other, Done done) {
  pair_->join(other, std::move(done));
}

void RdmaLine::probe(rdma::QueuePair::Place place, Done done) {
  on_probed_ = std::move(done);
  pair_->read(this->place(slot(kRooms + kPackets)), place, 8);
  pair_->post();
}

void RdmaLine::start(Channel socket) {
  lifeline_.emplace(loop_, std::move(socket), [this] {
    if (lifeline_->is_cut()) last_call_.fire_by(Clock::now() + 100ms);
  });
}

bool RdmaLine::send(const Envelope& envelope, const std::byte* payload) {
  check_peer();
  if (filled_ + packed_bytes(envelope.bytes) > packet_bytes(options_)) post_packet();
  if (filled_ == 0) {
    if (sent_ - credited_ >= kPackets || work_[sent_ % kPackets] > done_) return false;
    filled_ = kPacketHeadBytes;
  }
  std::byte* const at = slot(kRooms + sent_ % kPackets) + filled_;
  const Envelope sealed = seal(envelope, payload);
  std::memcpy(at, &sealed, sizeof sealed);
  std::copy_n(payload, envelope.bytes, at + sizeof sealed);
  filled_ += packed_bytes(envelope.bytes);
  if (filled_ > options_.message_bytes / 2) post_packet();
  return true;
}

void RdmaLine::post(std::byte* packet, std::size_t bytes) {
  std::memcpy(packet, &freed_, sizeof freed_);
  freed_as_told_ = freed_;
  pair_->send(place(packet), bytes);
  pair_->post();
}

void RdmaLine::post_packet() {
  post(slot(kRooms + sent_ % kPackets), std::exchange(filled_, 0));
  work_[sent_++ % kPackets] = pair_->added();
}

const Envelope* RdmaLine::peek() {
  if (arrivals_.empty()) {
    check_peer();
    return nullptr;
  }
  const auto [room, bytes] = arrivals_.front();
  const auto* envelope = reinterpret_cast<const Envelope*>(slot(room) + kPacketHeadBytes + read_);
  const std::size_t left = bytes - kPacketHeadBytes - read_;
  if (left < sizeof(Envelope) || left < packed_bytes(envelope->bytes))
    fail(ErrorCode::corrupt, "a message is larger than its packet");
  return envelope;
}

const std::byte* RdmaLine::receive(std::byte* /*target*/) {
  const Envelope* envelope = peek();
  const auto* payload = reinterpret_cast<const std::byte*>(envelope + 1);
  if (!std::exchange(is_checked_, true)) check_message(*envelope, payload);
  return payload;
}

void RdmaLine::pop() {
  is_checked_ = false;
  read_ += packed_bytes(peek()->bytes);
  if (kPacketHeadBytes + read_ != arrivals_.front().bytes) return;
  if (ending_.empty()) offer(arrivals_.front().room);
  arrivals_.pop_front();
  read_ = 0;
  ++freed_;
}

bool RdmaLine::flush() {
  // A peer that has gone waits for nothing. If it never got these packets, others will tell.
  if (!ending_.empty() && (lifeline_->is_cut() || is_delivered())) return true;
  check_peer();
  if (filled_ != 0) post_packet();
  // The count only grows, so it may overwrite one that is still being sent.
  if (freed_ - freed_as_told_ >= kPackets / 2) post(slot(kRooms + kPackets), kPacketHeadBytes);
  return is_delivered();
}

bool RdmaLine::is_delivered() const {
  return filled_ == 0 && work_[(sent_ + kPackets - 1) % kPackets] <= done_;
}

void RdmaLine::check_peer() const {
  if (!ending_.empty()) fail(ErrorCode::unavailable, "{}", ending_);
}

void RdmaLine::on_done(std::uint64_t number) {
  done_ = number;
  if (on_probed_) std::exchange(on_probed_, nullptr)(nullptr);
}

void RdmaLine::on_message(std::size_t room, std::size_t bytes) {
  std::uint64_t freed = 0;
  std::memcpy(&freed, slot(room), sizeof freed);
  credited_ = std::clamp(freed, credited_, sent_);
  bytes > kPacketHeadBytes ? arrivals_.push_back({room, bytes}) : offer(room);
}

void RdmaLine::on_broken(ibv_wc_status status, std::uint64_t /*number*/) {
  pair_->close();
  ending_ = fmt::format("{} reports: {}", nic_.name, rdma::verbs().wc_status_str(status));
  const Error error(ErrorCode::unavailable, ending_);
  on_probed_ ? std::exchange(on_probed_, nullptr)(&error) : options_.on_wake();
}

}  // namespace farspan::transport
