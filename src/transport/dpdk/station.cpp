#include "transport/dpdk/station.hpp"

#include "transport/dpdk/outlet.hpp"
#include "transport/dpdk/pipe.hpp"

namespace farspan::transport::dpdk {
namespace {

constexpr std::size_t kBurst = 64;
constexpr unsigned kMostBursts = 8;
constexpr std::size_t kMostUnsent = 1024;

}  // namespace

Station::Station(Nic& nic, Setup setup, std::unique_ptr<Placer> placer)
    : setup_(std::move(setup)),
      nic_(nic),
      self_{nic.mac(), setup_.ip},
      placer_(std::move(placer)) {}

Station::~Station() {
  for (const auto* packets : {&outbox_, &own_frames_}) {
    for (const Packet& packet : *packets) nic_.release(packet.handle);
  }
}

PacketStats Station::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

std::string Station::describe_placing() const {
  const std::string why = nic_.why_unsplit();
  return why.empty() ? "the DPDK port receives payloads into the GPU's memory"
                     : "a kernel takes payloads from the DPDK port's host memory, since " + why;
}

std::shared_ptr<Outlet> Station::outlet_of(Loop& loop) {
  std::erase_if(outlets_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Outlet> outlet = outlets_[&loop].lock();
  if (!outlet) outlets_[&loop] = outlet = std::make_shared<Outlet>(*this, loop);
  return outlet;
}

void Station::poll(Clock::time_point now) {
  if (!own_frames_.empty()) {
    for (const Packet& packet : std::exchange(own_frames_, {})) take_in(packet, now, true);
  }
  // Until nothing is left, since a frame in the other queue would look like a gap.
  for (unsigned burst = 0; burst < kMostBursts; ++burst) {
    static thread_local std::array<Packet, kBurst> packets;
    const std::size_t count = nic_.receive(packets);
    if (count == 0) break;
    for (const Packet& packet : std::span(packets).first(count)) take_in(packet, now, false);
  }
  for (Pipe* pipe : stirred_) pipe->on_frames(now);
  stirred_.clear();
  if (now >= due_at_) {
    due_at_ = Clock::time_point::max();
    for (const auto& [id, pipe] : pipes_) pipe->pump(now);
  }
  flush();
}

void Station::take_in(const Packet& packet, Clock::time_point now, bool is_own) {
  ++counts_.received;
  const Parsed parsed = parse(packet, self_);
  switch (parsed.kind) {
    case Parsed::Kind::frame:
      if (deliver(packet, parsed, now, is_own)) return;
      break;
    case Parsed::Kind::arp_question: send_arp(parsed.from); break;
    case Parsed::Kind::arp_answer:
      for (const auto& [id, pipe] : pipes_) pipe->on_arp(parsed.from, now);
      break;
    case Parsed::Kind::too_short: ++counts_.too_short; break;
    case Parsed::Kind::foreign: ++counts_.foreign; break;
    case Parsed::Kind::damaged: ++counts_.damaged; break;
  }
  nic_.release(packet.handle);
}

/// Returns whether the packet has been kept.
bool Station::deliver(const Packet& packet, const Parsed& frame, Clock::time_point now,
                      bool is_own) {
  const FrameHeader& header = frame.header;
  const std::uint64_t id = header.pipe;
  const auto found = pipes_.find(id);
  if (found == pipes_.end() || !found->second->could_be_from_peer(frame)) {
    ++counts_.foreign;
    return false;
  }
  Pipe& pipe = *found->second;
  const Receiver::Verdict verdict = pipe.note(frame, now);
  if (stirred_.empty() || stirred_.back() != &pipe) stirred_.push_back(&pipe);
  if (verdict == Receiver::Verdict::replayed) ++counts_.replayed;
  if (verdict == Receiver::Verdict::out_of_window) ++counts_.foreign;
  if (verdict != Receiver::Verdict::fresh || !header.has(FrameHeader::kData)) return false;

  // Pipes that nobody reads must not take all of the port's buffers.
  const bool is_cargo = header.has(FrameHeader::kCargo);
  const bool keeps = (lender_.lent < kBuffers / 2 && !is_own) ||
                     (is_cargo && pipe.receiver_.is_next(header.number));
  if (keeps) {
    pipe.receiver_.put(header.number, {lender_, packet.handle, frame.payload, header.size});
  } else if (!is_cargo) {
    pipe.receiver_.put(header.number, Parcel(Bytes(frame.payload, header.size)));
  }
  return keeps;
}

Packet Station::allocate() {
  if (outbox_.size() % kBurst == 0) flush();
  return outbox_.size() < kMostUnsent ? nic_.allocate() : Packet{};
}

void Station::send(const Party& to, const FrameHeader& header, Bytes payload) {
  Packet packet = allocate();
  if (packet.handle == nullptr) return;
  packet.size = write_frame(packet.data, self_, to, header, payload);
  (to.mac == self_.mac ? own_frames_ : outbox_).push_back(packet);
  ++counts_.sent;
}

void Station::send_arp(const Party& to) {
  Packet packet = allocate();
  if (packet.handle == nullptr) return;
  packet.size = write_arp(packet.data, self_, to);
  outbox_.push_back(packet);
  ++counts_.sent;
}

void Station::flush() {
  if (outbox_.empty()) return;
  const auto sent = static_cast<std::ptrdiff_t>(nic_.send(outbox_));
  outbox_.erase(outbox_.begin(), outbox_.begin() + sent);
}

}  // namespace farspan::transport::dpdk
