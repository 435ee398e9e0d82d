#include "transport/rdma/rail.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "transport/runs.hpp"

namespace farspan::transport::rdma {
namespace {

using codec::kBlockBytes;
using protocol::Header;
using protocol::kRdmaCredits;
using protocol::kRdmaReplyBytes;

/// The work of a flight with the most runs, and of a probe.
constexpr std::size_t kMostWork = protocol::kGroupBlocks / codec::kRunBlocks + 2;
/// Reads are signalled this far apart. Smaller ones are worth polling for.
constexpr std::size_t kSignalBytes = 64_KiB;
/// It bounds the staging that a frozen node can hold on to.
constexpr std::size_t kWriteWindowBytes = 2_MiB;

constexpr Duration kFirstPause = 200ms;
constexpr Duration kLongestPause = 2s;
constexpr Duration kWatchPeriod = 200ms;
/// A full window lands in much less, so only a rail in trouble loses its queue pair.
constexpr Duration kReleaseWait = 2ms;
/// After this a rail that was found slow, and has been avoided since, gets another chance.
constexpr Duration kSpeedLifetime = 1s;

void copy_from_runs(std::byte* to, Bytes from, std::size_t stride) {
  for (Runs<const std::byte> rest(from, stride); !rest.empty(); rest.skip(rest.front().size())) {
    to = std::copy(rest.front().begin(), rest.front().end(), to);
  }
}

Header header_at(const std::byte* bytes) {
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  return header;
}

}  // namespace

Rail::Rail(const Parts& parts, std::size_t nic, Board::Meter& meter)
    : parts_(parts),
      nic_(nic),
      meter_(meter),
      dialer_(parts.hub, parts.socket, nic, *this,
              {[this](const protocol::RdmaNic& partner, double gb_per_s, bool paces) {
                 parts_.board.note_paced(paces);
                 link_speed_ = std::max(gb_per_s, 0.1);
                 parts_.board.note_pairing(nic_, printable(partner.name), gb_per_s);
               },
               [this](Dialer::Connection connection) { note_joined(std::move(connection)); },
               [this](const Error& error, bool more) { note_failed_try(error, more); }}) {}

Rail::~Rail() {
  if (connection_.pair) connection_.pair->close();
}

// Connecting.

void Rail::dial(bool is_needed, bool has_company) {
  if (is_needed) failure_.reset();
  if (state_ != State::down || (!is_needed && Clock::now() < dial_at_)) return;
  state_ = State::dialing;
  keeps_partner_ = has_been_up_ && has_company;
  dialer_.dial(keeps_partner_);
}

void Rail::note_joined(Dialer::Connection connection) {
  connection_ = std::move(connection);
  state_ = State::probing;
  try {
    rooms_.take(parts_.hub.bounce, kRdmaCredits * kRdmaReplyBytes + kBlockBytes);
  } catch (const std::exception&) {
    drop();
    return note_failed_try(current_error(), false);
  }
  for (std::size_t slot = 0; slot < kRdmaCredits; ++slot) offer_room(slot);
  probe();
}

void Rail::offer_room(std::size_t slot) const {
  QueuePair& pair = *connection_.pair;
  pair.offer_room(slot, pair.local(room(slot), rooms_.keys()), kRdmaReplyBytes);
}

void Rail::probe() {
  QueuePair& pair = *connection_.pair;
  worked_at_ = Clock::now();
  pair.read(pair.local(room(kRdmaCredits), rooms_.keys()), connection_.probe, kBlockBytes);
  pair.post();
  watchdog_.fire_by(worked_at_ + kWatchPeriod);
}

void Rail::note_failed_try(const Error& error, bool has_more_ways) {
  state_ = State::dialing;
  if (has_more_ways) return dialer_.dial(keeps_partner_);
  state_ = State::down;
  failure_ = error;
  pause_ = std::clamp<Duration>(2 * pause_, kFirstPause, kLongestPause);
  dial_at_ = Clock::now() + pause_;
  parts_.board.note_down(nic_, error);
  parts_.host.on_change(*this);
}

void Rail::drop() {
  std::exchange(connection_, {}).pair->close();
  state_ = State::down;
  dial_at_ = {};
  watchdog_.cancel();
  rooms_.give_back();
  if (!is_late_) parts_.hub.gate.count(-static_cast<std::ptrdiff_t>(read_bytes_));
  read_bytes_ = write_bytes_ = unsignalled_bytes_ = 0;
  credits_ = 1;
  is_late_ = false;
  // From the back, so that they can keep their order at the front of a queue.
  for (Flights* flights : {&reads_, &writes_}) {
    while (!flights->empty()) parts_.host.on_stranded(flights->back());
  }
}

void Rail::on_socket_lost() {
  if (dialer_.hang_up()) state_ = State::down;
  if (connection_.pair) drop();
}

void Rail::replace(const Error& cause, bool counts_against_flights) {
  log::debug("{}", cause.what());
  const bool was_up = is_up();
  for (Flights* flights : {&reads_, &writes_}) {
    for (Flight& flight : *flights) flight.failures += counts_against_flights ? 1 : 0;
  }
  drop();
  was_up ? parts_.host.on_change(*this) : note_failed_try(cause, dialer_.reject());
}

void Rail::on_broken(ibv_wc_status status, std::uint64_t number) {
  const auto culprit = std::find_if(reads_.begin(), reads_.end(),
                                    [&](const Flight& each) { return each.last_work >= number; });
  const bool is_a_read = culprit != reads_.end() && number >= culprit->first_work;
  const Exchange* exchange = is_a_read ? culprit->exchange : nullptr;
  const bool is_revoked = is_a_read && status == IBV_WC_REM_ACCESS_ERR;
  const bool is_freed = exchange != nullptr && culprit->is_direct && status == IBV_WC_LOC_PROT_ERR;
  if (is_revoked && exchange != nullptr) exchange->grant->is_revoked = true;
  if (is_freed) exchange->memory->mark_stale();
  const char* advice = status == IBV_WC_RETRY_EXC_ERR
                           ? "; check the route between them, and that every hop has their MTU"
                           : "";
  replace(make_error(ErrorCode::unavailable, "RDMA {} of node {} fails: {}{}", dialer_.way(),
                     parts_.node, verbs().wc_status_str(status), advice),
          !is_revoked && !is_freed);
}

/// A node that cannot pull a write's blocks has no way to say so on this rail, so it is probed.
void Rail::watch() {
  if (is_idle()) return;
  const Duration quiet = Clock::now() - worked_at_;
  if (connection_.pair->is_working() && quiet >= parts_.patience) {
    return replace(make_error(ErrorCode::unavailable, "RDMA {} of node {} has stood still for {}",
                              dialer_.way(), parts_.node, format_duration(quiet)),
                   true);
  }
  if (!connection_.pair->is_working() && quiet >= kWatchPeriod) probe();
  watchdog_.fire_by(Clock::now() + kWatchPeriod);
}

bool Rail::is_stuck() const {
  return is_up() && connection_.pair->is_working() && Clock::now() - worked_at_ > kWatchPeriod / 2;
}

// Starting.

bool Rail::has_room(const Flight& flight) const {
  if (!connection_.pair->has_room(kMostWork)) return false;
  if (!flight.is_write()) return !is_late_;
  return writes_.size() < credits_ && write_bytes_ + flight.bytes <= kWriteWindowBytes;
}

double Rail::cost(const Flight& flight, Clock::time_point now) const {
  const std::size_t backlog = flight.is_write() ? write_bytes_ : read_bytes_;
  const bool is_untried = speed_ == 0 || (backlog == 0 && now - measured_at_ > kSpeedLifetime);
  const double speed = is_untried ? std::max(link_speed_, speed_) : speed_;
  // What is overdue says that it has slowed down or stopped.
  const double waited = backlog == 0 ? 0 : static_cast<double>((now - progress_at_) / 1ns);
  return std::max(static_cast<double>(backlog) / speed, waited) +
         static_cast<double>(flight.bytes) / speed;
}

void Rail::start(Flight& flight) {
  QueuePair& pair = *connection_.pair;
  const bool was_idle = !pair.is_working();
  flight.exchange->prepare();
  flight.first_work = pair.added() + 1;
  flight.is_write() ? start_write(flight) : start_read(flight);
  flight.last_work = pair.added();
  if (!parts_.hub.fabric.nics()[nic_].adapter->names_failed_work()) pair.signal();
  if (!flight.is_direct) flight.exchange->memory = nullptr;
  if (was_idle) {
    worked_at_ = Clock::now();
    if (reads_.empty() && writes_.empty()) progress_at_ = worked_at_;
    watchdog_.fire_by(worked_at_ + kWatchPeriod);
  }
  if (flight.bytes < kSignalBytes) parts_.hub.loop.expect_more();
  flight.rail = this;
  flight.exchange->at.sent = true;
  flight.move_to(flight.is_write() ? writes_ : reads_);
}

/// The trailers come first. A node stores them last, so the blocks are never older than they are.
void Rail::start_read(Flight& flight) {
  QueuePair& pair = *connection_.pair;
  const Exchange& exchange = *flight.exchange;
  const auto at = [&](const protocol::RdmaRange& range, std::size_t unit) {
    if (connection_.remote_nic >= range.keys.size()) {
      fail(ErrorCode::protocol, "node {} granted no key for one of its NICs", parts_.node);
    }
    return QueuePair::Place{range.address + exchange.header.block * unit,
                            range.keys[connection_.remote_nic]};
  };
  const bool has_trailers = exchange.exact_bytes == 0;
  const auto trailers =
      has_trailers ? at(exchange.grant->trailers, sizeof(codec::Trailer)) : QueuePair::Place();
  const auto blocks = at(exchange.grant->blocks, kBlockBytes);
  flight.is_direct = exchange.memory != nullptr;
  if (has_trailers) flight.head.take(parts_.hub.bounce, exchange.landing[0].size());
  if (!flight.is_direct) flight.body.take(parts_.hub.bounce, flight.bytes);

  if (has_trailers) {
    pair.read(pair.local(flight.head.data(), flight.head.keys()), trailers,
              exchange.landing[0].size());
  }
  flight.is_direct
      ? pair.read(pair.local(exchange.landing[1].data(), *exchange.memory), blocks, flight.bytes,
                  exchange.stride)
      : pair.read(pair.local(flight.body.data(), flight.body.keys()), blocks, flight.bytes);
  if ((unsignalled_bytes_ += flight.bytes) >= kSignalBytes) {
    pair.signal();
    unsignalled_bytes_ = 0;
  }
  read_bytes_ += flight.bytes;
  parts_.hub.gate.count(static_cast<std::ptrdiff_t>(flight.bytes));
}

void Rail::start_write(Flight& flight) {
  QueuePair& pair = *connection_.pair;
  const Exchange& exchange = *flight.exchange;
  const auto [trailers, blocks] = exchange.payload;
  const bool is_inline = exchange.header.blocks <= protocol::kMaxInlineBlocks &&
                         (exchange.memory == nullptr || !exchange.memory->is_on_gpu());
  flight.is_direct = !is_inline && exchange.memory != nullptr;

  Header header = exchange.header;
  if (!is_inline)
    header.type =
        header.type == protocol::Type::write ? protocol::Type::pull : protocol::Type::value_pull;
  header.tag = static_cast<std::uint32_t>(flight.first_work);
  header.payload_bytes =
      trailers.size() + (is_inline ? blocks.size() : sizeof(protocol::PullSource));
  std::byte* out = flight.head.take(parts_.hub.bounce, sizeof header + header.payload_bytes);
  const auto put = [&](const void* bytes, std::size_t size) {
    out = std::copy_n(static_cast<const std::byte*>(bytes), size, out);
  };
  put(&header, sizeof header);
  if (!is_inline) {
    if (!flight.is_direct) {
      copy_from_runs(flight.body.take(parts_.hub.bounce, flight.bytes), blocks, exchange.stride);
    }
    const Registered& keys = flight.is_direct ? *exchange.memory : flight.body.keys();
    const protocol::PullSource source{
        reinterpret_cast<std::uintptr_t>(flight.is_direct ? blocks.data() : flight.body.data()),
        keys.remote_key(parts_.hub.fabric.nics()[nic_]),
        static_cast<std::uint32_t>(flight.is_direct ? exchange.stride : 0)};
    put(&source, sizeof source);
  }
  put(trailers.data(), trailers.size());
  if (is_inline) put(blocks.data(), blocks.size());
  pair.send(pair.local(flight.head.data(), flight.head.keys()),
            sizeof header + header.payload_bytes);
  write_bytes_ += flight.bytes;
}

// Ending.

void Rail::on_done(std::uint64_t number) {
  worked_at_ = Clock::now();
  if (state_ == State::probing) {
    state_ = State::up;
    has_been_up_ = true;
    failure_.reset();
    pause_ = {};
    dialer_.approve();
    parts_.board.note_up(nic_);
  }
  std::size_t landed = 0;
  for (auto each = reads_.begin(); each != reads_.end() && each->last_work <= number; ++each) {
    landed += each->bytes;
  }
  if (landed != 0) note_progress(landed);
  if (landed != 0 && std::exchange(is_late_, false)) {
    parts_.hub.gate.count(static_cast<std::ptrdiff_t>(read_bytes_));
  }
  parts_.host.on_change(*this);
  // A callback may have the queue pair dropped, which leaves the list empty.
  while (!reads_.empty() && reads_.front().last_work <= number) {
    Flight& flight = reads_.front();
    read_bytes_ -= flight.bytes;
    parts_.hub.gate.count(-static_cast<std::ptrdiff_t>(flight.bytes));
    meter_.add(flight.bytes, !flight.is_direct);
    parts_.host.on_landed(flight);
  }
}

void Rail::on_message(std::size_t slot, std::size_t bytes) {
  worked_at_ = Clock::now();
  const Header reply = header_at(room(slot));
  const auto flight = std::find_if(writes_.begin(), writes_.end(), [&](const Flight& each) {
    return static_cast<std::uint32_t>(each.last_work) == reply.tag;
  });
  if (bytes < sizeof reply || reply.magic != protocol::kMagic || flight == writes_.end()) {
    return replace(
        make_error(ErrorCode::protocol, "node {} sent a reply that fits no request", parts_.node),
        true);
  }
  const std::string message(text_of({room(slot) + sizeof reply, bytes - sizeof reply}));
  offer_room(slot);
  credits_ = kRdmaCredits;
  write_bytes_ -= flight->bytes;
  if (reply.status == 0) {
    note_progress(flight->bytes);
    meter_.add(flight->bytes, !flight->is_direct);
  }
  parts_.host.on_change(*this);
  parts_.host.on_answered(*flight, reply, bytes_of(message));
}

/// Small flights tell of the latency, not the speed.
void Rail::note_progress(std::size_t bytes) {
  const Duration took = worked_at_ - std::exchange(progress_at_, worked_at_);
  if (bytes < kSignalBytes) return;
  // Sums, because completions that are seen together would each pass for very fast.
  const bool is_fresh =
      worked_at_ - std::exchange(measured_at_, worked_at_) <= kSpeedLifetime + took;
  const double kept = is_fresh ? 0.9 : 0;
  measured_bytes_ = measured_bytes_ * kept + static_cast<double>(bytes);
  measured_time_ = measured_time_ * kept + static_cast<double>(took / 1ns) + 1;
  speed_ = measured_bytes_ / measured_time_;
  meter_.gb_per_s.store(speed_, std::memory_order_relaxed);
}

void Rail::release(Flight& flight) {
  if (!flight.is_direct) return;
  const auto is_reply = [&](std::size_t slot) {
    return header_at(room(slot)).tag == static_cast<std::uint32_t>(flight.last_work);
  };
  const Clock::time_point limit = Clock::now() + kReleaseWait;
  if (flight.is_write() ? connection_.pair->await(is_reply, limit)
                        : connection_.pair->await(flight.last_work, limit)) {
    return;
  }
  drop();
  parts_.host.on_change(*this);
}

void Rail::mark_late() {
  if (reads_.empty() || std::exchange(is_late_, true)) return;
  parts_.hub.gate.count(-static_cast<std::ptrdiff_t>(read_bytes_));
}

}  // namespace farspan::transport::rdma
