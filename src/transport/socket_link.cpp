// The asking side of a stream socket: batches requests, lands replies, reconnects, and notices
// silence.

#include <deque>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "protocol/encoding.hpp"
#include "transport/arrival.hpp"
#include "transport/channel.hpp"
#include "transport/dock.hpp"
#include "transport/dpdk/pipe.hpp"
#include "transport/link.hpp"
#include "transport/pace.hpp"

namespace farspan::transport {
namespace {

using protocol::Header;
using protocol::Type;

/// What may be unanswered at once. The rest waits in the queue, where withdrawing it costs nothing.
constexpr std::size_t kSlots = 512;
constexpr std::size_t kWindowBytes = 16_MiB;
/// From this size a payload moves straight between the socket and its buffer.
constexpr std::size_t kLargeBytes = 16_KiB;
/// Small requests wait for company while others are in flight, until they amount to this.
constexpr std::size_t kRequestBatchBytes = 64_KiB;
/// With this much in a full dock, a link awaits its own berths. With less it sends without one.
constexpr std::size_t kAmpleDockedBytes = Dock::kBerths * Dock::kBerthBytes / 2;

constexpr Duration kProbePause = 200ms;
constexpr Duration kOversleep = 10ms;

std::size_t weight(const Header& header) { return header.blocks * codec::kBlockBytes; }

bool carries_blocks(const Header& header) {
  return header.type == Type::write || header.type == Type::value_put;
}

class SocketLink final : public Link, Loop::Watcher {
 public:
  SocketLink(Loop& loop, Endpoint endpoint, LinkOptions options)
      : loop_(loop), endpoint_(std::move(endpoint)), options_(std::move(options)) {}

  ~SocketLink() override {
    loop_.count_requests(-static_cast<std::ptrdiff_t>(in_flight_));
    socket_.close(loop_);
  }

  void submit(Exchange& exchange) override {
    if (queue_.empty() && in_flight_ == 0) pace_.restart(heard_at_ = Clock::now());
    exchange.at = {false, queue_start_ + static_cast<std::int64_t>(queue_.size())};
    queue_.push_back(&exchange);
    awaited_blocks_ += exchange.header.blocks;
    publish_silence();
    if (exchange.patient_since) watchdog_.fire_by(expiry(exchange));
    if (exchange.alert != Exchange::Alert::never) alert_by(due(exchange));
    if (options_.pings) watchdog_.fire_by(Clock::now() + options_.timeout / 4);
    batched_bytes_ += weight(exchange.header);
    const bool sends_much =
        carries_blocks(exchange.header) && weight(exchange.header) >= kLargeBytes;
    // A reply from another node may never come, so then the loop must be sure to turn without it.
    const bool has_company = in_flight_ != 0 || (loop_.unanswered() != 0 && loop_.is_awake());
    const bool can_wait = has_company && exchange.header.blocks != 0 &&
                          batched_bytes_ < (sends_much ? kSliceBytes : kRequestBatchBytes);
    can_wait ? sender_.schedule_lazily() : sender_.schedule();
  }

  void withdraw(Exchange& exchange) override {
    awaited_blocks_ -= exchange.header.blocks;
    publish_silence();
    if (!exchange.at.sent) {
      queue_[exchange.at.position - queue_start_] = nullptr;
      return;
    }
    if (arrival_ && arrival_->lander() == &exchange && arrival_->cargo != 0)
      socket_.pipe()->await_placed();
    slots_[exchange.at.position].exchange = nullptr;
    // Half a frame cannot be left on the wire, so the rest goes out from a copy.
    if (sending_ != &slots_[exchange.at.position] || sending_->berth) return;
    for (; !unsent_.empty(); unsent_.skip(unsent_.front().size())) output_.append(unsent_.front());
  }

  bool is_prompt() override {
    if (is_down_ && !socket_ && Clock::now() >= probe_at_) {
      probe_at_ = Clock::now() + kProbePause;
      probes_ = true;
      sender_.schedule();
    }
    return !is_down_ && late_replies_ == 0;
  }

  [[nodiscard]] bool is_unused() const override { return !socket_ && queue_.empty(); }

 private:
  struct Slot {
    Exchange* exchange = nullptr;  // Null once withdrawn: the reply is then dropped.
    std::uint32_t tag = 0;         // 0 while the slot is free.
    std::uint32_t weight = 0;
    bool expects_large = false;
    bool expects_cargo = false;
    Dock::Berth berth{};
  };

  // Connecting.

  void connect() {
    if (endpoint_.addresses.empty()) {
      fail(ErrorCode::unavailable, "cannot reach node {}: {}", endpoint_.name, endpoint_.problem);
    }
    const SocketAddress& address = endpoint_.addresses[address_];
    socket_ = Channel(open_socket(address));
    tune_socket(socket_.fd(), address, options_.outlasts_partitions ? 0s : options_.timeout);
    if (options_.yields) yield_to_other_traffic(socket_.fd());
    if (::connect(socket_.fd(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
      check(-errno);
    }
    loop_.watch(socket_.fd(), EPOLLIN, *this);
    slots_ = std::vector<Slot>(kSlots);
    free_slots_.clear();
    for (std::size_t slot = kSlots; slot-- > 0;) free_slots_.push_back(slot);
    const Access& access = options_.access;
    if (access.credential) socket_.start_tls(std::make_unique<Tls>(access.credential()));
    if (options_.station != nullptr) own_end_ = dpdk::offer_pipe(*options_.station);
    const std::string hello = encode(protocol::Hello{.node = endpoint_.node,
                                                     .yields = options_.yields,
                                                     .keeps_tls = access.keeps_tls,
                                                     .is_local = address.is_unix(),
                                                     .pipe = own_end_});
    write_frame({.type = Type::hello}, nullptr, {bytes_of(hello), {}});
  }

  void greet(const Header& header, Bytes payload) {
    if (header.status != 0) throw refusal(header, payload);
    const auto hello = protocol::decode<protocol::Hello>(text_of(payload));
    if (hello.version < protocol::kOldestWireVersion || hello.version > protocol::kWireVersion) {
      fail(ErrorCode::unsupported,
           "node {} chose wire version {}, which this release does not speak", endpoint_.name,
           hello.version);
    }
    const bool stays =
        !endpoint_.addresses[address_].is_unix() && (options_.access.keeps_tls || hello.keeps_tls);
    if (socket_.tls() != nullptr && !stays) socket_.end_tls();
    if (options_.station != nullptr) start_pipe(hello.pipe);
    greeted_ = true;
    is_down_ = false;
  }

  void start_pipe(const protocol::PipeEnd& other) {
    if (other.id == 0) {
      fail(ErrorCode::unsupported,
           "node {} has no DPDK port; start it with --dpdk-port, or use the transport tcp or auto",
           endpoint_.name);
    }
    with_context([&] { return "cannot reach node " + endpoint_.name; },
                 [&] {
                   socket_.start_pipe(Channel::OwnedPipe(
                       new dpdk::Pipe(*options_.station, loop_, own_end_, other, true)));
                 });
    blocked_ = false;
    socket_.watch(loop_, EPOLLIN, *this);
  }

  [[nodiscard]] Error refusal(const Header& header, Bytes message) const {
    const auto code = static_cast<ErrorCode>(header.status);
    const std::string text(text_of(message));
    if (!text.empty() && text.front() != '\0') return {code, text};
    return make_error(code, "node {} refuses, and does not say why", endpoint_.name);
  }

  /// What a failure of TLS means to the user.
  [[nodiscard]] Error explain(const Error& error) const {
    if (error.code() != ErrorCode::denied)
      return make_error(error.code(), "lost the connection to node {}: {}", endpoint_.name,
                        error.what());
    const bool is_token = socket_.tls()->identity().role == protocol::Role::tenant;
    if (socket_.is_peer_plain()) {
      return make_error(ErrorCode::denied,
                        "node {} has no secret, so it cannot prove who it is; give it the pool's "
                        "--secret-file, or leave out the {} here",
                        endpoint_.name, is_token ? "token" : "secret");
    }
    return make_error(ErrorCode::denied, "node {} refuses the {}", endpoint_.name,
                      is_token ? "token: it is damaged, or was not made with that node's secret"
                               : "secret: it has another");
  }

  std::size_t receive_into(std::span<iovec> parts) {
    ssize_t result = 0;
    try {
      result =
          socket_.receive(parts, endpoint_.addresses[address_].is_unix() ? &descriptors_ : nullptr);
    } catch (const Error& error) {
      throw explain(error);
    }
    if (socket_.has_output() && !blocked_) sender_.schedule();
    if (socket_.may_have_input()) receiver_.schedule();
    return check(result);
  }

  /// Passes on a count of bytes, and throws for a negated errno.
  std::size_t check(ssize_t result) const {
    if (result >= 0) return result;
    const std::string cause = errno_text(static_cast<int>(-result));
    if (greeted_) {
      fail(ErrorCode::unavailable, "lost the connection to node {}: {}", endpoint_.name, cause);
    }
    fail(ErrorCode::unavailable, "cannot reach node {}: {}", endpoint_.name, cause);
  }

  void disconnect(const Error& error) {
    const bool worked = std::exchange(greeted_, false);
    socket_.close(loop_);
    // A link to a node that has gone for good stays, so it must hold little.
    output_ = {};
    input_ = {};
    free_slots_ = decltype(free_slots_)();
    descriptors_.clear();
    unsent_ = {};
    sending_ = nullptr;
    arrival_.reset();
    loop_.count_requests(-static_cast<std::ptrdiff_t>(in_flight_));
    in_flight_ = in_flight_bytes_ = docked_bytes_ = large_in_flight_ = late_replies_ = 0;
    blocked_ = pinging_ = false;

    const std::int64_t first_unsent = queue_start_;
    for (Slot& slot : std::exchange(slots_, {})) {
      if (slot.exchange == nullptr) continue;
      slot.exchange->at = {false, --queue_start_};
      queue_.push_front(slot.exchange);
    }
    if (worked) {
      if (options_.on_disconnect) options_.on_disconnect();
      fail_queued(error, [&](Exchange& exchange) {
        return exchange.at.position < first_unsent && !std::exchange(exchange.repeatable, false);
      });
    } else if (++address_ >= endpoint_.addresses.size()) {
      address_ = 0;
      is_down_ = true;
      fail_queued(error, [](Exchange& /*exchange*/) { return true; });
    }
    sender_.schedule();
  }

  /// The callbacks may submit and withdraw; what they submit is not considered.
  template <class Predicate>
  void fail_queued(const Error& error, Predicate should_fail) {
    // NOLINTNEXTLINE(modernize-loop-convert): the queue may grow meanwhile.
    for (std::size_t i = 0, count = queue_.size(); i < count; ++i) {
      if (queue_[i] != nullptr && should_fail(*queue_[i])) {
        awaited_blocks_ -= queue_[i]->header.blocks;
        std::exchange(queue_[i], nullptr)->on_failure(error);
      }
    }
    drop_withdrawn();
  }

  void drop_withdrawn() {
    for (; !queue_.empty() && queue_.front() == nullptr; ++queue_start_) queue_.pop_front();
  }

  template <class Step>
  void guarded(Step step) {
    try {
      step();
    } catch (const std::exception&) {
      disconnect(current_error());
    }
    publish_silence();
  }

  void on_ready(std::uint32_t events) override {
    const std::size_t before = in_flight_;
    guarded([&] {
      if ((events & ~EPOLLOUT) != 0) receive();
    });
    if ((events & EPOLLOUT) != 0 || (in_flight_ < before && !queue_.empty() && !blocked_))
      sender_.schedule();
  }

  bool try_receive() override {
    const Clock::time_point before = heard_at_;
    on_ready(EPOLLIN);
    return heard_at_ != before;
  }

  // Sending.

  void send() {
    batched_bytes_ = 0;
    drop_withdrawn();
    if (!socket_) {
      if (!std::exchange(probes_, false) && queue_.empty()) return;
      connect();
    }
    std::optional<Cork> cork;
    for (std::size_t moved = 0; moved < kTurnBytes;) {
      while (unsent_.empty() && output_.size() < kSliceBytes && can_take_next()) take_next();
      if (output_.empty() && unsent_.empty()) {
        check(socket_.flush());
        return set_blocked(socket_.has_output());
      }
      const bool is_docked = !unsent_.empty() && sending_->berth;
      if (is_docked && !cork && !endpoint_.addresses[address_].is_unix())
        cork.emplace(socket_.fd());
      const auto [size, sent] =
          is_docked && output_.empty() ? send_docked() : send_parts(is_docked, moved);
      if (sent < size) return set_blocked(true);
      moved += sent;
    }
    sender_.schedule();
  }

  // These two return what they tried to send, and what they sent.

  std::pair<std::size_t, std::size_t> send_parts(bool is_docked, std::size_t moved) {
    Parts parts;
    parts.add({output_.data(), output_.size()});
    Runs<const std::byte> rest = unsent_;
    for (; !is_docked && !rest.empty() && parts.count < parts.all.size();
         rest.skip(rest.front().size()))
      parts.add(rest.front());
    // With MSG_MORE, a frame's last few bytes do not take a packet of their own.
    const bool goes_on = moved + parts.size < kTurnBytes && (!rest.empty() || can_take_next());
    const std::size_t sent = check(socket_.send(parts.used(), goes_on ? MSG_MORE : 0));
    const std::size_t buffered = std::min(sent, output_.size());
    output_.consume(buffered);
    unsent_.skip(sent - buffered);
    return {parts.size, sent};
  }

  std::pair<std::size_t, std::size_t> send_docked() {
    const Dock::Berth& berth = sending_->berth;
    const std::size_t size = unsent_.left();
    const auto offset = static_cast<off_t>(berth.offset() + unsent_.size() - size);
    const PipeGuard guard;  // This may be the application's thread, and there is no MSG_NOSIGNAL.
    const std::size_t sent = check(socket_.send_file(berth.file(), offset, size));
    unsent_.skip(sent);
    return {size, sent};
  }

  bool can_take_next() {
    drop_withdrawn();
    if (docked_bytes_ >= kAmpleDockedBytes && options_.dock->is_full()) return false;
    // One slot is kept for pings.
    return greeted_ && !queue_.empty() && free_slots_.size() > 1 && in_flight_bytes_ < kWindowBytes;
  }

  void take_next() {
    Exchange& exchange = *queue_.front();
    Dock::Berth berth = prepare(exchange);
    queue_.front() = nullptr;
    if (!exchange.lands_as_cargo || (socket_.tls() == nullptr && socket_.pipe()->takes_cargo()))
      return write_frame(exchange.header, &exchange, exchange.payload, std::move(berth));
    awaited_blocks_ -= exchange.header.blocks;
    exchange.on_failure(make_error(ErrorCode::unsupported, "this connection takes no cargo"));
  }

  /// Returns the berth that has its large payload, if any.
  Dock::Berth prepare(Exchange& exchange) {
    Dock::Berth berth;
    if (options_.dock != nullptr && carries_blocks(exchange.header) && socket_.tls() == nullptr &&
        socket_.pipe() == nullptr) {
      berth = options_.dock->load(
          weight(exchange.header),
          [&](std::byte* room, codec::Cache cache) { exchange.prepare_in(room, cache); });
    }
    if (!berth) exchange.prepare();
    if (berth && exchange.payload[1].size() < kLargeBytes) berth.leave();
    return berth;
  }

  void write_frame(Header header, Exchange* exchange, const std::array<Bytes, 2>& payload,
                   Dock::Berth berth = {}) {
    const std::size_t index = free_slots_.back();
    free_slots_.pop_back();
    // The tag is the slot, under a count that tells its uses apart and is never 0.
    uses_ = uses_ % (UINT32_MAX / kSlots) + 1;
    header.tag = uses_ * kSlots + index;
    header.payload_bytes = payload[0].size() + payload[1].size();
    const bool large = exchange != nullptr && exchange->piece_bytes == 0 &&
                       exchange->landing[1].size() >= kLargeBytes;
    const bool is_cargo = exchange != nullptr && exchange->lands_as_cargo;
    if (is_cargo) header.flags |= protocol::kAsCargo;
    slots_[index] = {exchange, header.tag, static_cast<std::uint32_t>(weight(header)), large,
                     is_cargo};
    if (exchange != nullptr) exchange->at = {true, static_cast<std::int64_t>(index)};
    ++in_flight_;
    loop_.count_requests(1);
    in_flight_bytes_ += weight(header);
    large_in_flight_ += large ? 1 : 0;
    // Polling a socket contends for its lock with the sender, which pays only for small replies.
    const bool is_likely = weight(header) < kLargeBytes && loop_.unanswered() == in_flight_;
    loop_.expect_input(is_likely ? socket_.fd() : -1, false);

    output_.append(std::as_bytes(std::span(&header, 1)));
    output_.append(payload[0]);
    if (payload[1].size() < kLargeBytes) return output_.append(payload[1]);
    unsent_ = {payload[1], exchange->stride};
    sending_ = &slots_[index];
    sending_->berth = std::move(berth);
    if (sending_->berth) docked_bytes_ += sending_->weight;
  }

  void set_blocked(bool blocked) {
    if (std::exchange(blocked_, blocked) == blocked) return;
    socket_.watch(loop_, blocked ? EPOLLIN | EPOLLOUT : EPOLLIN, *this);
  }

  // Receiving.

  void receive() {
    for (std::size_t moved = 0; moved < kTurnBytes;) {
      if (arrival_ && arrival_->is_at_cargo() && !receive_cargo()) return;
      Parts parts;
      const bool is_last_slice = !arrival_ || arrival_->add_slice(parts);
      const std::size_t direct = parts.size;
      // Reading far ahead saves calls for small replies, but would cost a large one a second copy.
      const bool is_buffered =
          arrival_ && (arrival_->exchange == nullptr || arrival_->takes_pieces());
      const std::size_t ahead =
          large_in_flight_ == 0 || is_buffered ? kSliceBytes : codec::kStoredBlockBytes * 2;
      if (is_last_slice) parts.add({input_.room(ahead), ahead});

      const std::size_t got = receive_into(parts.used());
      if (got == 0) return;
      heard_at_ = Clock::now();
      if (direct != 0) arrival_->received += std::min(got, direct);
      input_.commit(got - std::min(got, direct));
      parse();
      if (got < parts.size) return;
      moved += got;
    }
  }

  /// Returns whether the reply has been finished.
  bool receive_cargo() {
    if (!input_.empty()) check(-EPROTO);
    while (const std::size_t left = arrival_->left()) {
      const std::span<std::byte> room = arrival_->room_for_cargo();
      const std::size_t got =
          check(socket_.pipe()->place(room.data(), room.empty() ? left : room.size()));
      if (got == 0) return false;
      heard_at_ = Clock::now();
      arrival_->received += got;
    }
    if (!socket_.pipe()->has_placed()) return false;
    finish_arrival({});
    return true;
  }

  void parse() {
    while (arrival_ || begin_arrival()) {
      const std::optional<Bytes> payload = arrival_->take(input_);
      if (!payload) return;
      finish_arrival(*payload);
    }
  }

  bool begin_arrival() {
    Header header;
    if (input_.size() >= sizeof header.magic &&
        std::memcmp(input_.data(), &header.magic, sizeof header.magic) != 0) {
      fail(ErrorCode::protocol, "{} does not answer like a Farspan node", endpoint_.name);
    }
    if (input_.size() < sizeof header) return false;
    std::memcpy(&header, input_.data(), sizeof header);
    input_.consume(sizeof header);
    Slot& slot = slots_[header.tag % kSlots];
    const Exchange* exchange = slot.exchange;
    const std::size_t room =
        exchange == nullptr ? 0 : exchange->landing[0].size() + exchange->landing[1].size();
    const bool lands = header.status == 0 && (header.flags & protocol::kBrief) == 0 &&
                       (room != 0 || (exchange == nullptr && slot.weight != 0));
    const bool too_soon = &slot == sending_ && !unsent_.empty();
    const std::size_t cargo = slot.expects_cargo && header.status == 0 ? slot.weight : 0;
    if (header.tag == 0 || slot.tag != header.tag || too_soon ||
        (cargo != 0 && (!lands || header.payload_bytes < cargo)) ||
        header.payload_bytes > protocol::kMaxReplyBytes ||
        (lands && exchange != nullptr && header.payload_bytes != room)) {
      fail(ErrorCode::protocol, "node {} sent a reply that fits no request", endpoint_.name);
    }
    arrival_.emplace(Arrival{header, slot.exchange, lands, cargo});
    return true;
  }

  void finish_arrival(Bytes payload) {
    const Header header = arrival_->header;
    Slot slot = std::exchange(slots_[header.tag % kSlots], {});
    arrival_.reset();
    if (slot.berth) {
      slot.berth.leave();
      docked_bytes_ -= slot.weight;
    }
    free_slots_.push_back(header.tag % kSlots);
    --in_flight_;
    loop_.count_requests(-1);
    in_flight_bytes_ -= slot.weight;
    large_in_flight_ -= slot.expects_large ? 1 : 0;
    pace_.note_reply(heard_at_);
    if (late_replies_ != 0) --late_replies_;
    if (!greeted_) return greet(header, payload);
    if (header.type == Type::ping) pinging_ = false;

    Reply reply{payload,
                {},
                (header.flags & protocol::kSpilled) != 0,
                (header.flags & protocol::kBrief) != 0};
    const bool has_descriptor =
        header.type == Type::map || (header.flags & protocol::kHasDescriptor) != 0;
    if (has_descriptor && header.status == 0 && !descriptors_.empty()) {
      reply.descriptor = std::move(descriptors_.front());
      descriptors_.pop_front();
    }
    if (slot.exchange == nullptr) return;
    awaited_blocks_ -= slot.exchange->header.blocks;
    if (header.status != 0) return slot.exchange->on_failure(refusal(header, payload));
    slot.exchange->on_reply(reply);
  }

  // Silence.

  void publish_silence() const {
    if (options_.silent_since == nullptr) return;
    options_.silent_since->store(awaited_blocks_ == 0 ? Clock::time_point::max() : heard_at_,
                                 std::memory_order_relaxed);
  }

  [[nodiscard]] Clock::time_point expiry(const Exchange& exchange) const {
    return std::max(heard_at_, *exchange.patient_since) + options_.timeout;
  }

  /// The callbacks may submit and withdraw.
  template <class Visit>
  void for_each_exchange(Visit visit) {
    for (const Slot& slot : slots_) {
      if (slot.exchange != nullptr) visit(slot.exchange);
    }
    // NOLINTNEXTLINE(modernize-loop-convert): the queue may grow meanwhile.
    for (std::size_t i = 0, count = queue_.size(); i < count; ++i) {
      if (queue_[i] != nullptr) visit(queue_[i]);
    }
    drop_withdrawn();
  }

  [[nodiscard]] Clock::time_point due(const Exchange& exchange) const {
    return exchange.alert == Exchange::Alert::when_slow ? pace_.slow_at()
                                                        : heard_at_ + options_.silent_after;
  }

  void alert_by(Clock::time_point time) {
    alert_at_ = std::min(alert_at_, time);
    alerter_.fire_by(time);
  }

  void check_alerts() {
    const Clock::time_point now = Clock::now();
    // If it was this process that stood still, the node may not even have had the requests.
    const bool overslept = now - std::exchange(alert_at_, Clock::time_point::max()) > kOversleep;
    has_given_grace_ = overslept && !has_given_grace_ && late_replies_ == 0;
    if (has_given_grace_) return alert_by(now + kOversleep);
    for_each_exchange([&](Exchange* exchange) {
      if (exchange->alert == Exchange::Alert::never) return;
      if (due(*exchange) > now) return alert_by(due(*exchange));
      late_replies_ = in_flight_;
      exchange->alert = Exchange::Alert::never;
      exchange->on_late();
    });
  }

  void check_silence() {
    const Clock::time_point now = Clock::now();
    bool anyone_waits = false;
    for_each_exchange([&](Exchange* exchange) {
      if (exchange->patient_since && expiry(*exchange) <= now) {
        return exchange->on_silence(
            make_error(ErrorCode::timed_out, "node {} has not answered for {}{}", endpoint_.name,
                       format_duration(now - heard_at_),
                       socket_.pipe() != nullptr ? socket_.pipe()->diagnose() : ""));
      }
      if (exchange->patient_since) watchdog_.fire_by(expiry(*exchange));
      anyone_waits = true;
    });
    if (!options_.pings || !anyone_waits) return;
    watchdog_.fire_by(now + options_.timeout / 4);
    if (greeted_ && unsent_.empty() && !free_slots_.empty() && !std::exchange(pinging_, true)) {
      write_frame({.type = Type::ping}, nullptr, {});
      sender_.schedule();
    }
  }

  Loop& loop_;
  const Endpoint endpoint_;
  const LinkOptions options_;
  Loop::Chore sender_{loop_, [this] { guarded([this] { send(); }); }};
  Loop::Chore receiver_{loop_, [this] {
                          if (socket_) on_ready(EPOLLIN);
                        }};
  Loop::Timer watchdog_{loop_, [this] { check_silence(); }};
  Clock::time_point heard_at_;
  std::size_t awaited_blocks_ = 0;

  Pace pace_{options_.slow_after};
  Loop::Timer alerter_{loop_, [this] { check_alerts(); }};
  Clock::time_point alert_at_ = Clock::time_point::max();
  bool has_given_grace_ = false;
  std::size_t late_replies_ = 0;
  bool is_down_ = false;
  bool probes_ = false;
  Clock::time_point probe_at_;

  // Not yet sent. Withdrawing leaves a null; `queue_start_` is the position of the front.
  std::deque<Exchange*> queue_;
  std::int64_t queue_start_ = 0;
  std::size_t batched_bytes_ = 0;

  Channel socket_;
  protocol::PipeEnd own_end_;
  std::size_t address_ = 0;
  bool greeted_ = false;
  bool blocked_ = false;
  bool pinging_ = false;

  std::vector<Slot> slots_;
  std::vector<std::size_t> free_slots_;
  std::uint32_t uses_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t in_flight_bytes_ = 0;
  std::size_t docked_bytes_ = 0;
  std::size_t large_in_flight_ = 0;

  ByteQueue output_;
  // The large payload that follows `output_`, and its slot. If that has a berth, it goes from
  // there.
  Runs<const std::byte> unsent_;
  Slot* sending_ = nullptr;

  ByteQueue input_;
  std::deque<Descriptor> descriptors_;
  std::optional<Arrival> arrival_;
};

}  // namespace

std::unique_ptr<Link> make_socket_link(Loop& loop, Endpoint endpoint, LinkOptions options) {
  return std::make_unique<SocketLink>(loop, std::move(endpoint), std::move(options));
}

}  // namespace farspan::transport
