#include "transport/rdma/link.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "transport/runs.hpp"

namespace farspan::transport::rdma {
namespace {

using Kind = Gate::Kind;
using protocol::Type;

/// Staging is copied out this much at a time, so that it is still cached when it is verified.
constexpr std::size_t kCopyBytes = 128_KiB;
/// Beyond one for each rail. A path that passes probes and nothing else must end in an error.
constexpr unsigned kSpareFailures = 3;
constexpr Duration kRailVerdictPause = 50ms;

bool is_on_gpu(const Exchange& exchange) {
  return exchange.memory != nullptr && exchange.memory->is_on_gpu();
}

bool is_write(const Exchange& exchange) {
  return exchange.header.type == Type::write || exchange.header.type == Type::value_put;
}

bool can_go_by_rdma(const Exchange& exchange) {
  if (is_write(exchange)) return exchange.header.blocks <= protocol::kMaxPullBlocks;
  return exchange.header.type == Type::read && exchange.grant != nullptr &&
         !exchange.grant->is_revoked.load(std::memory_order_relaxed);
}

}  // namespace

RdmaLink::RdmaLink(Hub& hub, Link& socket, Board& board, Options options)
    : hub_(hub), socket_(socket), board_(board), options_(std::move(options)) {
  const Rail::Parts parts{hub,   socket,        board,
                          *this, options_.node, std::clamp<Duration>(options_.timeout / 2, 2s, 5s)};
  for (std::size_t nic = 0; nic < hub.fabric.nics().size(); ++nic) {
    rails_.emplace_back(parts, nic, board.meter(options_.index, nic));
  }
}

// Connecting.

void RdmaLink::connect(std::function<void(const Error*)> done) {
  if (up_ != 0) return done(nullptr);
  if (outage_ && options_.falls_back) return done(&*outage_);
  connecting_.push_back(std::move(done));
  dial(true);
}

/// With `is_needed`, an outage counts as over until every rail has failed afresh.
void RdmaLink::dial(bool is_needed) {
  // A node does not gain RDMA without a restart.
  if (outage_ && outage_->code() == ErrorCode::unsupported && !is_needed) return;
  is_needed = is_needed && std::exchange(outage_, std::nullopt).has_value();
  for (Rail& rail : rails_) rail.dial(is_needed, up_ != 0);
}

void RdmaLink::on_socket_lost() {
  for (Rail& rail : rails_) rail.on_socket_lost();
  up_ = 0;
  board_.note_lost();
  if (has_waiting() || !connecting_.empty()) dial(true);
}

void RdmaLink::on_change(Rail& rail) {
  const NicSet before = up_;
  up_ = rail.is_up() ? up_ | rail.as_set() : up_ & ~rail.as_set();
  if (has_waiting()) hub_.gate.wake(*this);
  if (up_ == before && rail.is_up()) return;
  if (rail.is_up()) {
    outage_.reset();
    is_overdue_ = has_timed_out_ = false;
  }
  // At once, so that reads go on if the node freezes later.
  if (!rail.is_up() && !rail.failure()) rail.dial(false, up_ != 0);
  const bool have_all_failed =
      std::all_of(rails_.begin(), rails_.end(), [](const Rail& each) { return each.failure(); });
  if (have_all_failed) {
    // A rail with a partner has more to tell than one without.
    const auto best = std::find_if(rails_.begin(), rails_.end(), std::mem_fn(&Rail::has_partner));
    outage_ = (best != rails_.end() ? *best : rail).failure();
  }
  settler_.schedule();
}

/// All that calls back the link's users and is not a reply.
void RdmaLink::settle() {
  if (outage_) board_.note_outage(*outage_, options_.falls_back && socket_.is_prompt());
  if (up_ != 0 || outage_) {
    for (const auto& done : std::exchange(connecting_, {})) done(up_ != 0 ? nullptr : &*outage_);
  }
  for (Flights& waiting : queues_) {
    while (outage_ && !waiting.empty()) {
      if (!options_.falls_back) waiting.front().error = outage_;
      divert(waiting.front());
    }
  }
  while (!diverted_.empty()) {
    std::optional<Error> error = std::move(diverted_.front().error);
    Exchange& exchange = *retire(diverted_.front());
    if (!error && is_on_gpu(exchange)) {
      error = make_error(ErrorCode::unavailable, "no NIC can reach the GPU's memory from node {}",
                         options_.node);
    }
    exchange.memory = nullptr;
    error ? exchange.on_failure(*error) : socket_.submit(exchange);
  }
}

void RdmaLink::divert(Flight& flight) {
  flight.move_to(diverted_);
  settler_.schedule();
}

bool RdmaLink::is_prompt() {
  if (up_ == 0) dial(false);
  if (outage_) return options_.falls_back && socket_.is_prompt();
  if (up_ == 0) return !is_overdue_;
  return std::any_of(rails_.begin(), rails_.end(),
                     [](const Rail& rail) { return rail.is_up() && !rail.is_late(); });
}

// Starting.

void RdmaLink::submit(Exchange& exchange) {
  const bool goes_by_rdma = can_go_by_rdma(exchange);
  if (goes_by_rdma && std::popcount(up_) != std::ssize(rails_)) {
    dial(up_ == 0 && !options_.falls_back);
  }
  if ((!goes_by_rdma || outage_) && !is_on_gpu(exchange)) {
    exchange.memory = nullptr;
    return socket_.submit(exchange);
  }
  if (spare_.empty()) {
    spare_.emplace_front().home = &spare_;
    spare_.front().self = spare_.begin();
  }
  Flight& flight = spare_.front();
  const bool writes = is_write(exchange);
  flight.exchange = &exchange;
  flight.kind = writes ? Kind::write : exchange.is_prefetch ? Kind::prefetch : Kind::demand;
  flight.bytes = exchange.exact_bytes != 0 ? exchange.exact_bytes
                                           : exchange.header.blocks * codec::kBlockBytes;
  flight.failures = 0;
  flight.suspect = nullptr;
  flight.move_to(queue(flight.kind));
  exchange.at = {.flight = &flight};

  if (awaited_[writes ? 1 : 0]++ == 0) {
    // Requests that have been withdrawn are still owed an answer.
    const bool is_owed =
        up_ == 0 ? has_timed_out_ : any_rail(writes ? &Rail::has_writes : &Rail::has_reads);
    if (!is_owed) heard_at_[writes ? 1 : 0] = Clock::now();
    if (!is_owed && !writes) pace_.restart(heard_at_[0]);
    publish_silence();
  }
  watch(exchange, heard_at_[writes ? 1 : 0]);
  outage_ ? divert(flight) : hub_.gate.wake(*this, flight.bytes);
}

bool RdmaLink::has_waiting() const {
  return std::any_of(queues_.begin(), queues_.end(), [](auto& each) { return !each.empty(); });
}

bool RdmaLink::any_rail(bool (Rail::*is)() const) const {
  return std::any_of(rails_.begin(), rails_.end(), std::mem_fn(is));
}

std::size_t RdmaLink::peek(Kind kind) {
  for (Flights& waiting = queue(kind); !waiting.empty() && up_ != 0;) {
    Flight& flight = waiting.front();
    Exchange& exchange = *flight.exchange;
    NicSet usable = up_;
    if (exchange.memory != nullptr) {
      const NicSet registered = exchange.memory->is_stale() ? 0 : exchange.memory->nics() & up_;
      if (registered != 0 || is_on_gpu(exchange)) usable = registered;
      if (registered == 0 && usable != 0) exchange.memory = nullptr;
    }
    if (!flight.is_write()) flight.error = exchange.grant->refusal;
    if (usable == 0 || flight.error || !can_go_by_rdma(exchange)) {
      divert(flight);
      continue;
    }
    if (board_.is_paced() && !credits_.at(flight.is_write() ? 1 : 0).allow()) return 0;
    const NicSet near = usable & exchange.near_nics;
    Rail*& rail = chosen_[static_cast<std::size_t>(kind)];
    rail = choose_rail(flight, near != 0 ? near : usable);
    return rail != nullptr ? flight.bytes : 0;
  }
  return 0;
}

/// The one that would be done first. If that has no room now, waiting for it is still quicker.
Rail* RdmaLink::choose_rail(const Flight& flight, NicSet nics) {
  Rail* best = &rails_[std::countr_zero(nics)];
  if (!std::has_single_bit(nics)) {
    const Clock::time_point now = Clock::now();
    for (Rail& rail : rails_) {
      if ((rail.as_set() & nics) != 0 && rail.cost(flight, now) < best->cost(flight, now)) {
        best = &rail;
      }
    }
    // Unless it has stopped, which shows only as time passes.
    if (!best->has_room(flight)) nudger_.fire_by(now + 1ms);
  }
  return best->has_room(flight) ? best : nullptr;
}

void RdmaLink::start(Kind kind) {
  Flight& flight = queue(kind).front();
  if (board_.is_paced()) credits_.at(flight.is_write() ? 1 : 0).spend(flight.bytes);
  // It has waited for its turn, not for the node.
  if (!any_rail(flight.is_write() ? &Rail::has_writes : &Rail::has_reads)) {
    const Clock::time_point now = heard_at_[flight.is_write() ? 1 : 0] = Clock::now();
    if (!flight.is_write()) pace_.restart(now);
  }
  try {
    chosen_[static_cast<std::size_t>(kind)]->start(flight);
  } catch (const std::exception&) {
    if (!options_.falls_back) flight.error = current_error();
    if (options_.falls_back && !std::exchange(has_lacked_staging_, true)) {
      log::warning("using tcp for some transfers with node {}: {}", options_.node,
                   current_error().what());
    }
    divert(flight);
  }
}

bool RdmaLink::post() {
  for (Rail& rail : rails_) rail.post();
  publish_silence();
  return has_waiting();
}

// Ending.

void RdmaLink::withdraw(Exchange& exchange) {
  Flight* flight = exchange.at.flight;
  if (flight == nullptr) return socket_.withdraw(exchange);
  if (flight->rail == nullptr) {
    retire(*flight);
    return;
  }
  // It stays on its rail, with its staging, until the NICs are done with that.
  let_go(*flight);
  flight->rail->release(*flight);
}

Exchange* RdmaLink::let_go(Flight& flight) {
  Exchange* exchange = std::exchange(flight.exchange, nullptr);
  if (exchange == nullptr) return nullptr;
  exchange->at.flight = nullptr;
  --awaited_[flight.is_write() ? 1 : 0];
  publish_silence();
  return exchange;
}

Exchange* RdmaLink::retire(Flight& flight) {
  flight.rail = nullptr;
  flight.head.give_back();
  flight.body.give_back();
  flight.error.reset();
  flight.move_to(spare_, spare_.begin());
  return let_go(flight);
}

void RdmaLink::on_landed(Flight& flight) {
  pace_.note_reply(heard_at_[0] = flight.rail->progress_at());
  is_overdue_ = false;
  if (flight.exchange != nullptr) deliver(flight);
  Reply reply;
  if (Exchange* exchange = retire(flight)) exchange->on_reply(reply);
}

void RdmaLink::deliver(const Flight& flight) {
  Exchange& exchange = *flight.exchange;
  const auto [trailers, blocks] = exchange.landing;
  std::copy_n(flight.head.data(), trailers.size(), trailers.data());
  if (flight.is_direct) return;
  Runs<std::byte> rest(blocks, exchange.stride);
  for (std::size_t done = 0; !rest.empty();) {
    const std::size_t size = std::min(rest.front().size(), kCopyBytes);
    std::copy_n(flight.body.data() + done, size, rest.front().data());
    rest.skip(size);
    exchange.on_progress(trailers.size() + (done += size));
  }
}

void RdmaLink::on_answered(Flight& flight, const protocol::Header& reply, Bytes message) {
  heard_at_[1] = Clock::now();
  const auto code = static_cast<ErrorCode>(reply.status);
  if (flight.exchange != nullptr && code == ErrorCode::corrupt && flight.is_direct &&
      !is_on_gpu(*flight.exchange)) {
    flight.suspect = std::exchange(flight.exchange->memory, nullptr);
    on_stranded(flight);
    return hub_.gate.wake(*this);
  }
  if (flight.exchange != nullptr && reply.status == 0 && flight.suspect != nullptr) {
    flight.suspect->mark_stale();
  }
  Exchange* exchange = retire(flight);
  if (exchange == nullptr) return;
  Reply answer{message, {}};
  reply.status == 0
      ? exchange->on_reply(answer)
      : exchange->on_failure(make_error(code, "node {}: {}", options_.node, text_of(message)));
}

void RdmaLink::on_stranded(Flight& flight) {
  if (flight.exchange == nullptr) {
    retire(flight);
    return;
  }
  flight.rail = nullptr;
  flight.head.give_back();
  flight.body.give_back();
  flight.exchange->at.sent = false;
  if (flight.failures < rails_.size() + kSpareFailures) {
    return flight.move_to(queue(flight.kind), queue(flight.kind).begin());
  }
  if (!options_.falls_back) {
    flight.error = make_error(
        ErrorCode::unavailable,
        "RDMA to node {} keeps failing under load; run `farspan doctor` on both", options_.node);
  }
  divert(flight);
}

// Silence.

/// What only the gate holds back is not waiting for the node.
Clock::time_point RdmaLink::silent_since(bool of_writes, Clock::time_point now) const {
  const bool is_held = up_ != 0 && !any_rail(of_writes ? &Rail::has_writes : &Rail::has_reads);
  return is_held ? now : heard_at_[of_writes ? 1 : 0];
}

void RdmaLink::publish_silence() const {
  if (options_.silent_since == nullptr) return;
  constexpr Clock::time_point kNever = Clock::time_point::max();
  options_.silent_since->store(std::min(awaited_[0] == 0 ? kNever : silent_since(false, kNever),
                                        awaited_[1] == 0 ? kNever : silent_since(true, kNever)),
                               std::memory_order_relaxed);
}

Clock::time_point RdmaLink::late_at(const Exchange& exchange, Clock::time_point since) const {
  if (exchange.alert == Exchange::Alert::never) return Clock::time_point::max();
  if (exchange.alert == Exchange::Alert::when_silent) return since + options_.silent_after;
  return std::max(pace_.slow_at(), since + options_.slow_after);
}

Clock::time_point RdmaLink::expiry(const Exchange& exchange, Clock::time_point since) const {
  if (!exchange.patient_since) return Clock::time_point::max();
  return std::max(since, *exchange.patient_since) + options_.timeout;
}

void RdmaLink::check_waits() {
  const Clock::time_point now = Clock::now();
  const std::array since{silent_since(false, now), silent_since(true, now)};
  // A late write costs its node the slab, which must not be the price of one dead rail.
  const bool suspects_a_rail = std::popcount(up_) > 1 && any_rail(&Rail::is_stuck);
  // The callbacks may move any flight, but none is freed.
  std::vector<const Flight*> all;
  const auto add = [&](const Flights& flights) {
    for (const Flight& flight : flights) all.push_back(&flight);
  };
  for (const Rail& rail : rails_) {
    add(rail.reads());
    add(rail.writes());
  }
  for (const Flights& waiting : queues_) add(waiting);

  for (const Flight* flight : all) {
    Exchange* exchange = flight->exchange;
    if (exchange == nullptr) continue;
    const std::size_t side = flight->is_write() ? 1 : 0;
    const Clock::time_point from = std::max(since.at(side), heard_at_.at(side));
    if (expiry(*exchange, from) <= now) {
      has_timed_out_ = true;
      exchange->on_silence(make_error(ErrorCode::timed_out, "node {} has not answered for {}",
                                      options_.node, format_duration(now - from)));
    } else if (late_at(*exchange, from) <= now && flight->is_write() && suspects_a_rail) {
      watchdog_.fire_by(now + kRailVerdictPause);
    } else if (late_at(*exchange, from) <= now) {
      if (!flight->is_write()) is_overdue_ = true;
      if (!flight->is_write() && flight->rail != nullptr) flight->rail->mark_late();
      exchange->alert = Exchange::Alert::never;
      watch(*exchange, from);
      exchange->on_late();
    } else {
      watch(*exchange, from);
    }
  }
}

void RdmaLink::watch(const Exchange& exchange, Clock::time_point since) {
  const Clock::time_point time = std::min(expiry(exchange, since), late_at(exchange, since));
  if (time != Clock::time_point::max()) watchdog_.fire_by(time);
}

}  // namespace farspan::transport::rdma
