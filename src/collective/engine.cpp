#include "collective/engine.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace farspan::collective {
namespace {

constexpr Duration kTick = 25ms;
/// A call that has stood still for this long is taken to the referee, and then again and again.
constexpr Duration kStall = 75ms;
constexpr Duration kAskEvery = 200ms;
constexpr Duration kWarnAfter = 30s;
/// How long a rank that cannot go on waits for the referee's better explanation.
constexpr Duration kVerdictWait = 3s;
/// A rank that has died may have finished the call first. Then the others soon do.
constexpr Duration kOrphanWait = 2s;
constexpr Duration kGpuOrphanWait = 5s;
/// Nothing wakes the loop when a GPU finishes.
constexpr Duration kGpuPoll = 250us;
/// Looks at shared memory before the loop's other work gets its turn.
constexpr unsigned kShmLooks = 64;
/// No slice is smaller.
constexpr std::size_t kMostDashBytes = 16_KiB;
constexpr std::size_t kMostCachedSteps = 200'000;

void relax_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

Engine::Track::Track(Engine& owner, unsigned own_lane)
    : engine(owner),
      lane(own_lane),
      runner(*this, owner.seating_.size(), owner.seating_.message_bytes()) {}

Engine::Engine(const Switchboard::Surroundings& surroundings, Liaison& liaison,
               std::function<void()> on_break)
    : loop_(surroundings.loop),
      seating_(surroundings.seating),
      rank_(*surroundings.settings.rank),
      timeout_(*surroundings.settings.timeout),
      liaison_(liaison),
      on_break_(std::move(on_break)),
      board_(surroundings, [this] { wake(); }) {
  for (unsigned rank = 0; rank < seating_.size(); ++rank)
    is_all_shm_ &= seating_.transport(rank_, rank) == Transport::shm;
  loop_.add_poller(*this);
}

Engine::~Engine() { loop_.remove_poller(*this); }

Engine::Track& Engine::track_for(const Call& call) {
  const Signature& signature = call.order.call;
  if (call.has_finished) return on_gpu_;
  if (!is_pairwise(signature.collective)) return collectives_;
  const bool sends = signature.collective == Collective::send;
  const unsigned lane = sends == (rank_ < signature.root) ? 1 : 2;
  return pairs_.try_emplace({signature.root, sends}, *this, lane).first->second;
}

bool Engine::dash(Order& order) {
  if (!is_all_shm_ || order.bytes > kMostDashBytes || order.call.has_counts ||
      order.call.is_on_gpu || is_pairwise(order.call.collective) || !collectives_.calls.empty() ||
      ending_)
    return false;
  order.call.number = collectives_.latest.number + 1;
  const Program& program = load(collectives_, order);
  const std::size_t steps_taken = collectives_.runner.dash(order);
  const bool is_done = steps_taken == program.schedule.steps.size();
  if (is_done) collectives_.latest = order.call;
  has_finished_ |= is_done;
  collectives_.steps_taken = is_done ? 0 : steps_taken;
  return is_done;
}

void Engine::start(std::shared_ptr<Call> call) {
  if (ending_) return call->finish(&*ending_);
  Track& track = track_for(*call);
  if (&track != &on_gpu_) call->order.call.number = track.latest.number + 1;
  track.latest = call->order.call;
  if (call->deadline) ticker_.fire_by(*call->deadline);
  if (!std::exchange(is_ticking_, true)) ticker_.fire_by(Clock::now() + kTick);
  if (track.calls.empty()) {
    active_.push_back(&track);
    track.has_moved = true;
  }
  track.calls.push_back(std::move(call));
  is_armed_ = false;
  advance_all();
}

const Program& Engine::load(Track& track, Order& order) {
  Shape shape = order.shape();
  // For a GPU the ranks only agree here, and most calls need no more than a barrier for that.
  if (order.call.is_on_gpu && !shape.has_counts && !is_pairwise(shape.collective))
    shape = {Collective::barrier};
  if (shape != track.recent.first) {
    if (cached_steps_ > kMostCachedSteps) {
      programs_.clear();
      cached_steps_ = 0;
    }
    std::shared_ptr<const Program>& known = programs_[shape];
    if (!known) {
      known = std::make_shared<Program>(make_schedule(seating_, shape, rank_));
      cached_steps_ += known->schedule.steps.size();
    }
    track.recent = {shape, known};
    track.runner.load(*known);
  }
  const Program& program = *track.recent.second;
  order.cut_into(program.schedule.parts);
  return program;
}

bool Engine::advance(Track& track) {
  Call& call = *track.calls.front();
  bool has_moved = false;
  if (call.has_finished) {
    if (!call.has_finished()) return false;
  } else {
    if (!track.is_running) {
      load(track, call.order);
      track.runner.start(call.order, call.order.call.is_on_gpu,
                         std::exchange(track.steps_taken, 0));
      track.is_running = true;
    }
    has_moved = track.runner.advance();
    if (track.runner.trouble() && !track.troubled_at) {
      track.troubled_at = Clock::now();
      liaison_.ask(call.order.call, track.runner.trouble()->code);
    }
    if (!track.runner.is_done()) return has_moved;
  }
  track.is_running = track.has_warned = false;
  has_finished_ = true;
  call.finish(nullptr);
  track.calls.pop_front();
  return true;
}

bool Engine::advance_all() {
  bool is_busy = false;
  try {
    for (std::size_t index = 0; index < active_.size();) {
      Track& track = *active_[index];
      if (advance(track)) is_busy = track.has_moved = true;
      if (!track.calls.empty()) {
        ++index;
        continue;
      }
      active_[index] = active_.back();
      active_.pop_back();
    }
  } catch (const std::exception&) {
    const Error error = current_error();
    give_up(make_error(error.code(), "rank {} cannot go on: {}", rank_, error.what()));
  }
  return is_busy;
}

bool Engine::poll() {
  if (active_.empty()) return false;
  bool is_busy = advance_all();
  const unsigned looks = is_all_shm_ && !is_armed_ && on_gpu_.calls.empty() ? kShmLooks : 0;
  for (unsigned look = 0; look < looks && !is_busy; ++look) {
    relax_core();
    is_busy = advance_all();
  }
  if (is_busy) is_armed_ = false;
  if (is_busy && !active_.empty()) loop_.expect_more();
  return is_busy;
}

void Engine::prepare_to_sleep() {
  if (active_.empty()) return;
  // The first pass tells the lines what is lacking, and the second sees what came before arming.
  bool is_busy = advance_all();
  for (Track* track : active_) {
    if (track->is_running) track->runner.arm();
  }
  if (!on_gpu_.calls.empty()) gpu_alarm_.fire_by(Clock::now() + kGpuPoll);
  is_armed_ = true;
  is_busy |= advance_all();
  if (is_busy) wake();
}

void Engine::wake() {
  if (active_.empty()) return;
  is_armed_ = false;
  waker_.schedule();
}

void Engine::tick() {
  const Clock::time_point now = Clock::now();
  advance_all();
  // A job that was suspended as a whole has lost no rank.
  const bool was_stopped = now - std::exchange(ticked_at_, now) > 40 * kTick;
  if (std::exchange(has_finished_, false)) finished_at_ = now;
  for (Track* track : std::vector(active_)) {
    track->has_moved |= was_stopped;
    if (!ending_) watch_over(*track, now);
  }
  is_ticking_ = !active_.empty();
  if (!is_ticking_) return;
  ticker_.fire_by(now + kTick);
  const auto oldest = std::min_element(active_.begin(), active_.end(), [](Track* a, Track* b) {
    return a->expires_at < b->expires_at;
  });
  if (now - (*oldest)->moved_at < kStall || now - asked_at_ < kAskEvery) return;
  liaison_.ask((*oldest)->calls.front()->order.call);
  asked_at_ = now;
}

void Engine::watch_over(Track& track, Clock::time_point now) {
  if (std::exchange(track.has_moved, false)) track.moved_at = now;
  const Signature& call = track.calls.front()->order.call;
  // A receive may be made long before it is due, so a pair's time runs only while nothing finishes.
  const Clock::time_point since =
      is_pairwise(call.collective) ? std::max(track.moved_at, finished_at_) : track.moved_at;
  // Its last move was up to a tick before that, and the error is to come within the time.
  const Duration patience = timeout_ - std::min(2 * kTick, timeout_ / 4);
  track.expires_at = track.calls.front()->deadline.value_or(since + patience);
  for (const auto& each : track.calls)
    track.expires_at = std::min(track.expires_at, each->deadline.value_or(track.expires_at));
  ticker_.fire_by(track.expires_at);

  // With no referee, each rank blames rank 0 for what needed it.
  const bool is_alone = !liaison_.absence().empty();
  const bool needs_first = !is_pairwise(call.collective) || call.root == 0;
  if (track.troubled_at && (is_alone || now - *track.troubled_at >= kVerdictWait)) {
    const protocol::Trouble& trouble = *track.runner.trouble();
    if (is_alone && needs_first && trouble.code == ErrorCode::unavailable)
      return give_up({trouble.code, liaison_.absence()});
    const std::string report = is_alone ? liaison_.absence() : liaison_.report(call);
    return give_up(
        {trouble.code, describe_trouble(rank_, trouble) + (report.empty() ? "" : "; ") + report});
  }
  if (is_alone && &track == &collectives_ && call.number > liaison_.last_collective())
    return give_up({ErrorCode::unavailable, liaison_.absence()});
  // Otherwise a line to the dead rank tells the referee.
  const bool is_orphan = (is_alone || &track == &on_gpu_) && liaison_.knows_of_death(call);
  if (!is_orphan) track.orphaned_at = now;
  if (now - std::max(track.orphaned_at, track.moved_at) >=
      (&track == &on_gpu_ ? kGpuOrphanWait : kOrphanWait))
    return give_up({ErrorCode::unavailable, is_alone ? liaison_.absence() : liaison_.report(call)});
  if (now >= track.expires_at) {
    return give_up(make_error(ErrorCode::timed_out, "the time for rank {}'s {} has run out: {}",
                              rank_, name_call(call), explain(track)));
  }
  // In a collective all wait alike, and a few of them are enough to say so.
  const bool speaks = is_pairwise(call.collective) || rank_ == 0 || rank_ + 1 == seating_.size();
  if (now - since >= kWarnAfter && speaks && !std::exchange(track.has_warned, true)) {
    log::warning("rank {} has waited {} in {}, {}: {}", rank_, format_duration(kWarnAfter),
                 name_call(call), describe(call), explain(track));
  }
}

std::string Engine::explain(const Track& track) const {
  std::string report = liaison_.report(track.calls.front()->order.call);
  if (!report.empty()) return report;
  const std::vector<unsigned> awaited =
      track.is_running ? track.runner.awaited() : std::vector<unsigned>();
  return awaited.empty() ? "it has not finished" : "it waits for " + name_ranks(awaited);
}

void Engine::give_up(const Error& error) {
  if (ending_) return;
  liaison_.give_up(error);
  break_down(error);
}

void Engine::break_down(const Error& verdict) {
  if (ending_) return;
  ending_ = make_error(verdict.code(), "the group is broken: {}", verdict.what());
  on_break_();
  fail_calls(verdict);
}

void Engine::close() {
  if (!ending_) liaison_.leave();
  if (!on_gpu_.calls.empty()) on_break_();
  ending_ = Error(ErrorCode::invalid_argument, "the group has been closed");
  fail_calls({ErrorCode::cancelled, "the group was closed"});
}

void Engine::fail_calls(const Error& error) {
  board_.close();
  for (Track* track : std::exchange(active_, {})) {
    for (const auto& call : std::exchange(track->calls, {})) {
      const Error own =
          make_error(error.code(), "{} failed: {}", describe(call->order.call), error.what());
      call->finish(&own);
    }
  }
}

void Engine::answer(std::shared_ptr<Talk> talk, const protocol::LineTerms& terms) {
  if (!ending_) board_.answer(std::move(talk), terms);
}

void Engine::note_gone(std::span<const std::uint32_t> ranks) {
  for (const unsigned rank : ranks) board_.forget(rank);
  if (advance_all()) wake();
}

protocol::RankState Engine::state() const {
  protocol::RankState state;
  const auto add = [&](const Track& track) {
    if (track.latest.number != 0) state.latest.push_back(track.latest);
    if (track.calls.empty()) return;
    state.pending.push_back(track.calls.front()->order.call);
    if (track.troubled_at) state.troubles.push_back(*track.runner.trouble());
    for (const auto& call : track.calls) {
      if (call->is_blocking) state.blocked.push_back(call->order.call);
    }
  };
  add(collectives_);
  for (const auto& [key, track] : pairs_) add(track);
  return state;
}

}  // namespace farspan::collective
