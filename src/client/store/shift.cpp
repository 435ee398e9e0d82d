#include "client/store/shift.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/pool.hpp"
#include "client/store/inquiry.hpp"
#include "client/store/part.hpp"
#include "client/store/quest.hpp"

namespace farspan::client {
namespace {

/// What may be under way with one node. A silent one must leave most of a device's staging free.
constexpr std::size_t kLineBytes = 8_MiB;
constexpr std::size_t kDeviceLineBytes = 2_MiB;
constexpr Duration kDevicePoll = 50us;
constexpr Duration kFirstRetryPause = 4ms;
constexpr unsigned kMostDoublings = 5;

template <trace::Meter::Kind kKind>
void count_batch(Completion& ending) {
  using trace::Meter;
  using Status = KeyResult::Status;
  const auto& batch = static_cast<const Batch&>(ending);
  const auto& results = batch.results();
  const auto count_of = [&](Status status) {
    return static_cast<std::size_t>(
        std::count_if(results.begin(), results.end(),
                      [&](const KeyResult& key) { return key.status == status; }));
  };
  constexpr Status kMoved = kKind == Meter::Kind::put ? Status::stored : Status::hit;
  std::uint64_t bytes = batch.bytes();
  if (bytes != 0 && count_of(kMoved) != results.size()) {
    bytes = 0;
    for (std::size_t item = 0; item < results.size(); ++item) {
      if (results[item].status != kMoved) continue;
      for (const Item& span : batch.task(item).spans) bytes += span.size;
    }
  }
  Meter::Outcome outcome = Meter::Outcome::succeeded;
  if (count_of(Status::failed) != 0)
    outcome = batch.is_cancelled() ? Meter::Outcome::cancelled : Meter::Outcome::failed;
  Meter& meter = batch.directory().pool().meter();
  meter.count(kKind, outcome, bytes, Clock::now() - batch.started());
  if (kKind == Meter::Kind::get) meter.count_keys(count_of(Status::hit), count_of(Status::miss));
}

/// Has the batch counted when it ends.
trace::Meter::Kind enter_in_statistics(Batch& batch) {
  using Kind = trace::Meter::Kind;
  if (batch.size() == 0) return Kind::query;
  switch (batch.task(0).kind) {
    case Task::Kind::get: batch.call_on_ending(count_batch<Kind::get>); return Kind::get;
    case Task::Kind::put: batch.call_on_ending(count_batch<Kind::put>); return Kind::put;
    default: batch.call_on_ending(count_batch<Kind::query>); return Kind::query;
  }
}

}  // namespace

Call::Call(Shift& shift, Keeper& keeper, bool has_alternative)
    : shift_(shift), keeper_(keeper), link_(keeper.peer.link(shift.lane())) {
  const Batch& batch = shift.batch();
  if (!batch.terms().deadline.time()) patient_since = batch.started();
  if (has_alternative || keeper.has_timed_out) alert = Alert::when_silent;
  is_prefetch = batch.terms().priority == Priority::prefetch;
}

void Call::submit() {
  repeatable = true;
  link_.submit(*this);
}

void Call::end() { shift_.end_call(*this, keeper_); }

void Call::on_late() {
  is_late_ = true;
  shift_.note_late_call();
  give_up_if_late();
}

void Call::give_up_if_late() {
  if (!is_late_ || (!keeper_.has_timed_out && !is_dispensable())) return;
  abort(make_error(ErrorCode::timed_out, "node {} has fallen silent", keeper_.peer.name()));
}

Shift::Shift(std::shared_ptr<Batch> batch, std::size_t index, Lane& lane)
    : batch_(std::move(batch)),
      index_(index),
      lane_(lane),
      meter_(batch_->directory().pool().meter()),
      pumper_(lane.loop(), [this] { pump(); }),
      poller_(lane.loop(), [this] { pump(); }),
      deadline_(lane.loop(), [this] {
        stop({ErrorCode::timed_out, "the deadline has passed"});
      }) {}

void Shift::begin(std::shared_ptr<Batch> batch, std::size_t index, Lane& lane) {
  const auto shift = std::make_shared<Shift>(std::move(batch), index, lane);
  shift->keep_alive_ = shift;
  shift->start();
}

void Shift::start() {
  batch_->shift(index_) = this;
  const Terms& terms = batch_->terms();
  if (index_ != 0 || terms.in_background) demand_.emplace(lane_.loop());
  if (const auto limit = terms.deadline.time()) deadline_.fire_by(*limit);
  if (index_ == 0) kind_ = enter_in_statistics(*batch_);
  if (!terms.after) count_from_now();
  try {
    port_ = &lane_.port(terms.backend);
    port_->trace_to(meter_.tracer());
    if (batch_->is_cancelled()) fail(ErrorCode::cancelled, "it was cancelled");
  } catch (const std::exception&) {
    halt_ = current_error();
  }
  // From the back, because a node keeps longest what it has met last.
  for (std::size_t item = batch_->size(); item-- != 0;) {
    if (item % batch_->shift_count() == index_) start_quest(*this, item);
  }
  pumper_.schedule();
}

void Shift::count_from_now() {
  if (index_ == 0) {
    batch_->count_waits(meter_, {"wait for a store", kind_ != trace::Meter::Kind::put},
                        batch_->terms().after ? Clock::now() : batch_->started());
  }
  if (trace::Tracer* tracer = meter_.tracer()) {
    tracer->transfers.gauge.enter(traced_since_.emplace(Clock::now()),
                                  batch_->bytes() / batch_->shift_count());
  }
}

void Shift::visit(const Task& task, Keeper& keeper, Fallback fallback,
                  std::function<void(Verdict&)> then) {
  Visit& visit = visits_.emplace_back(Visit{task, &keeper, fallback, std::move(then)});
  visit.self = std::prev(visits_.end());
  lines_[&keeper].visits.push_back(&visit);
}

void Shift::stop(const Error& error) {
  if (halt_) return;
  halt_ = error;
  for (auto each = calls_.begin(); each != calls_.end();) (*each++)->abort(error);
  pumper_.schedule();
}

void Shift::decide(Visit& visit, const Error* error) {
  if (error != nullptr && error->code() == ErrorCode::timed_out) visit.keeper->has_timed_out = true;
  visit.is_decided = true;
  if (error == nullptr || visit.verdict.error) return;
  const std::string& node = visit.keeper->peer.name();
  const bool names_none =
      halt_ && (error->code() == ErrorCode::timed_out || error->code() == ErrorCode::cancelled);
  visit.verdict.error =
      names_none ? make_error(error->code(), "{} before node {} answered", error->what(), node)
                 : *error;
  if (error->code() == ErrorCode::unavailable || error->code() == ErrorCode::timed_out ||
      error->code() == ErrorCode::lost) {
    batch_->directory().doubt();
    // A mapping would keep a dead node's memory.
    if (error->code() != ErrorCode::timed_out) visit.keeper->set_window(nullptr);
  }
}

void Shift::end_part(Visit& visit) {
  --visit.parts;
  end_if_idle(visit);
}

void Shift::end_if_idle(Visit& visit) {
  if (visit.parts != 0 || visit.is_queued) return;
  if (!visit.verdict.error && visit.keeper->has_timed_out) visit.keeper->has_timed_out = false;
  if (!try_again_later(visit)) ended_.splice(ended_.end(), visits_, visit.self);
}

/// The parts that the node has taken count the next time too.
bool Shift::try_again_later(Visit& visit) {
  std::optional<Error>& error = visit.verdict.error;
  if (visit.task.kind != Task::Kind::put) return false;
  if (visit.verdict.facts.is_there()) {
    stored_at_ = Clock::now();
    return false;
  }
  if (!error)
    error = make_error(ErrorCode::busy, "node {} dropped it before all of it had come",
                       visit.keeper->peer.name());
  const Clock::time_point time =
      Clock::now() + kFirstRetryPause * (1U << std::min(visit.refusals++, kMostDoublings));
  const Clock::time_point limit = batch_->terms().deadline.time().value_or(
      std::max(batch_->started(), stored_at_) + *batch_->directory().pool().settings().timeout);
  if (error->code() != ErrorCode::busy || halt_ || time >= limit) return false;
  error.reset();
  visit.cutter.reset();
  visit.is_decided = false;
  visit.is_queued = true;
  paused_.emplace(time, &visit);
  return true;
}

void Shift::end_call(Call& call, Keeper& keeper) {
  lines_[&keeper].weight -= call.weight;
  calls_.erase(call.self);
  pumper_.schedule();
}

bool Shift::may_touch_buffers() {
  if (is_queue_done_ || halt_) return true;
  try {
    is_queue_done_ = batch_->is_queue_done();
    if (is_queue_done_ && batch_->terms().after) count_from_now();
  } catch (const std::exception&) {
    stop(current_error());
    return true;
  }
  return is_queue_done_;
}

void Shift::pump() {
  if (!keep_alive_) return;
  bool must_poll = !may_touch_buffers();
  do {
    for (; !ended_.empty(); ended_.pop_front()) ended_.front().then(ended_.front().verdict);
    if (!is_queue_done_ && !halt_) break;
    for (auto each = calls_.begin(); has_late_calls_ && each != calls_.end();)
      (*each++)->give_up_if_late();
    for (; !paused_.empty() && (halt_ || paused_.begin()->first <= Clock::now());
         paused_.erase(paused_.begin()))
      lines_[paused_.begin()->second->keeper].visits.push_back(paused_.begin()->second);
    for (auto& [keeper, line] : lines_) must_poll |= !issue(*keeper, line);
  } while (!ended_.empty());
  if (visits_.empty()) return end();
  if (!paused_.empty()) poller_.fire_by(paused_.begin()->first);
  if (must_poll)
    poller_.fire_by(Clock::now() + std::clamp<Duration>((Clock::now() - batch_->started()) / 16,
                                                        kDevicePoll, 1ms));
}

bool Shift::issue(Keeper& keeper, Line& line) {
  const std::size_t most = is_on_host() ? kLineBytes : kDeviceLineBytes;
  std::vector<Visit*> asked;
  const auto send_asked = [&] {
    if (!asked.empty())
      add(line, std::make_unique<Inquiry>(*this, keeper, std::exchange(asked, {})));
  };
  bool has_staging = true;
  while (!line.visits.empty() && has_staging) {
    Visit& visit = *line.visits.front();
    if (halt_ && !visit.is_decided) decide(visit, &*halt_);
    if (!visit.is_decided && line.weight >= most) break;
    if (!visit.is_decided && visit.task.kind == Task::Kind::ask) {
      ++visit.parts;
      asked.push_back(&visit);
      if (asked.size() == protocol::kMaxQueries) send_asked();
    } else if (!visit.is_decided) {
      send_asked();
      std::unique_ptr<Call> part = next_part(*this, visit);
      if ((has_staging = part != nullptr)) add(line, std::move(part));
      if (!has_staging || !visit.cutter->done()) continue;
    }
    line.visits.pop_front();
    visit.is_queued = false;
    end_if_idle(visit);
  }
  send_asked();
  return has_staging;
}

void Shift::add(Line& line, std::unique_ptr<Call> call) {
  Call& own = *call;
  own.self = calls_.insert(calls_.end(), std::move(call));
  line.weight += own.weight;
  own.start();
}

void Shift::end() {
  batch_->shift(index_) = nullptr;
  demand_.reset();
  poller_.cancel();
  deadline_.cancel();
  if (traced_since_) {
    const trace::Span span{.verb = "store batch",
                           .from = *traced_since_,
                           .to = Clock::now(),
                           .bytes = batch_->bytes() / batch_->shift_count()};
    meter_.tracer()->transfers.gauge.leave(span.from, span.to, span.bytes, span.bytes);
    meter_.tracer()->add(span);
  }
  lane_.retire(std::move(keep_alive_));
  batch_->on_shift_ended();
}

}  // namespace farspan::client
