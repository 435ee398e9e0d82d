// The asking side of a stream socket: batches requests, lands replies, and reconnects.

#include <deque>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "transport/arrival.hpp"
#include "transport/channel.hpp"
#include "transport/dock.hpp"
#include "transport/dpdk/pipe.hpp"
#include "transport/greeter.hpp"
#include "transport/link.hpp"
#include "transport/vigil.hpp"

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

std::size_t weight(const Header& header) { return header.blocks * codec::kBlockBytes; }

bool carries_blocks(const Header& header) {
  return header.type == Type::write || header.type == Type::value_put;
}

class SocketLink final : public Link, Loop::Watcher, Vigil::Ward {
 public:
  SocketLink(Loop& loop, Endpoint endpoint, LinkOptions options)
      : loop_(loop), options_(std::move(options)), greeter_(std::move(endpoint), options_) {}

  ~SocketLink() override {
    loop_.count_requests(-static_cast<std::ptrdiff_t>(in_flight_));
    socket_.close(loop_);
  }

  void submit(Exchange& exchange) override {
    vigil_.watch(exchange, queue_.empty() && in_flight_ == 0);
    exchange.at = {false, queue_start_ + static_cast<std::int64_t>(queue_.size())};
    queue_.push_back(&exchange);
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
    vigil_.forget(exchange);
    vigil_.publish();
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
    return !is_down_ && !vigil_.has_late_replies();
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
    const std::string hello = greeter_.open(socket_);
    loop_.watch(socket_.fd(), EPOLLIN, *this);
    slots_ = std::vector<Slot>(kSlots);
    free_slots_.clear();
    for (std::size_t slot = kSlots; slot-- > 0;) free_slots_.push_back(slot);
    write_frame({.type = Type::hello}, nullptr, {bytes_of(hello), {}});
  }

  void greet(const Header& header, Bytes payload) {
    if (greeter_.accept(socket_, loop_, header, payload)) {
      blocked_ = false;
      socket_.watch(loop_, EPOLLIN, *this);
    }
    is_down_ = false;
  }

  void disconnect(const Error& error) {
    const bool worked = greeter_.close();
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
    in_flight_ = in_flight_bytes_ = docked_bytes_ = large_in_flight_ = 0;
    vigil_.note_disconnect();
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
    } else if (!greeter_.try_next_address()) {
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
        vigil_.forget(*queue_[i]);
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
    vigil_.publish();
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
    const Clock::time_point before = vigil_.heard_at();
    on_ready(EPOLLIN);
    return vigil_.heard_at() != before;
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
        greeter_.check(socket_.flush());
        return set_blocked(socket_.has_output());
      }
      const bool is_docked = !unsent_.empty() && sending_->berth;
      if (is_docked && !cork && !greeter_.is_unix()) cork.emplace(socket_.fd());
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
    const std::size_t sent = greeter_.check(socket_.send(parts.used(), goes_on ? MSG_MORE : 0));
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
    const std::size_t sent = greeter_.check(socket_.send_file(berth.file(), offset, size));
    unsent_.skip(sent);
    return {size, sent};
  }

  bool can_take_next() {
    drop_withdrawn();
    if (docked_bytes_ >= kAmpleDockedBytes && options_.dock->is_full()) return false;
    // One slot is kept for pings.
    return greeter_.is_greeted() && !queue_.empty() && free_slots_.size() > 1 &&
           in_flight_bytes_ < kWindowBytes;
  }

  void take_next() {
    Exchange& exchange = *queue_.front();
    Dock::Berth berth = prepare(exchange);
    queue_.front() = nullptr;
    if (!exchange.lands_as_cargo || (socket_.tls() == nullptr && socket_.pipe()->takes_cargo()))
      return write_frame(exchange.header, &exchange, exchange.payload, std::move(berth));
    vigil_.forget(exchange);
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

  std::size_t receive_into(std::span<iovec> parts) {
    ssize_t result = 0;
    try {
      result = socket_.receive(parts, greeter_.is_unix() ? &descriptors_ : nullptr);
    } catch (const Error& error) {
      throw greeter_.explain(socket_, error);
    }
    if (socket_.has_output() && !blocked_) sender_.schedule();
    if (socket_.may_have_input()) receiver_.schedule();
    return greeter_.check(result);
  }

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
      vigil_.note_input();
      if (direct != 0) arrival_->received += std::min(got, direct);
      input_.commit(got - std::min(got, direct));
      parse();
      if (got < parts.size) return;
      moved += got;
    }
  }

  /// Returns whether the reply has been finished.
  bool receive_cargo() {
    if (!input_.empty()) greeter_.check(-EPROTO);
    while (const std::size_t left = arrival_->left()) {
      const std::span<std::byte> room = arrival_->room_for_cargo();
      const std::size_t got =
          greeter_.check(socket_.pipe()->place(room.data(), room.empty() ? left : room.size()));
      if (got == 0) return false;
      vigil_.note_input();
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
      fail(ErrorCode::protocol, "{} does not answer like a Farspan node", greeter_.node());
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
      fail(ErrorCode::protocol, "node {} sent a reply that fits no request", greeter_.node());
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
    vigil_.note_reply();
    if (!greeter_.is_greeted()) return greet(header, payload);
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
    vigil_.forget(*slot.exchange);
    if (header.status != 0) return slot.exchange->on_failure(greeter_.refusal(header, payload));
    slot.exchange->on_reply(reply);
  }

  // For the vigil.

  void for_each_exchange(const std::function<void(Exchange&)>& visit) override {
    for (const Slot& slot : slots_) {
      if (slot.exchange != nullptr) visit(*slot.exchange);
    }
    // NOLINTNEXTLINE(modernize-loop-convert): the queue may grow meanwhile.
    for (std::size_t i = 0, count = queue_.size(); i < count; ++i) {
      if (queue_[i] != nullptr) visit(*queue_[i]);
    }
    drop_withdrawn();
  }

  [[nodiscard]] std::size_t unanswered() const override { return in_flight_; }

  [[nodiscard]] Error describe_silence(Duration length) const override {
    return make_error(ErrorCode::timed_out, "node {} has not answered for {}{}", greeter_.node(),
                      format_duration(length),
                      socket_.pipe() != nullptr ? socket_.pipe()->diagnose() : "");
  }

  void ping() override {
    if (greeter_.is_greeted() && unsent_.empty() && !free_slots_.empty() &&
        !std::exchange(pinging_, true)) {
      write_frame({.type = Type::ping}, nullptr, {});
      sender_.schedule();
    }
  }

  Loop& loop_;
  const LinkOptions options_;
  Greeter greeter_;
  Vigil vigil_{loop_, options_, *this};
  Loop::Chore sender_{loop_, [this] { guarded([this] { send(); }); }};
  Loop::Chore receiver_{loop_, [this] {
                          if (socket_) on_ready(EPOLLIN);
                        }};

  bool is_down_ = false;
  bool probes_ = false;
  Clock::time_point probe_at_;

  // Not yet sent. Withdrawing leaves a null; `queue_start_` is the position of the front.
  std::deque<Exchange*> queue_;
  std::int64_t queue_start_ = 0;
  std::size_t batched_bytes_ = 0;

  Channel socket_;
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
