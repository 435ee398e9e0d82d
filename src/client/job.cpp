#include "client/job.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/lane.hpp"
#include "client/region.hpp"

namespace farspan::client {
namespace {

/// Bounds the memory that a huge operation takes for bookkeeping.
constexpr std::size_t kMaxSteps = 1024;
/// When lanes share a plan, each takes this much of it at a time.
constexpr std::size_t kSharedBytes = 2_MiB;
/// Bounds the buffers that an encrypted write takes for its ciphertext.
constexpr std::size_t kCiphertextWindow = 4_MiB;

}  // namespace

void Job::begin() {
  keep_alive_ = operation_.shared_from_this();
  const Terms& terms = operation_.terms_;
  const bool is_home = this == &operation_.home_;
  // Nobody is going to help with these.
  if (!is_home || terms.in_background || operation_.has_notifier()) demand_.emplace(lane_.loop());
  state_ = State::awaits_turn;
  if (operation_.failed_) return stop();
  try {
    port_ = &lane_.port(terms.backend);
  } catch (const std::exception&) {
    return fail(current_error());
  }
  // Each job keeps the deadline, since any of them may be the last to end.
  if (const auto limit = terms.deadline.time()) {
    deadline_.emplace(lane_.loop(), [this] {
      const char* cause = "";
      if (state_ == State::awaits_turn) cause = " behind an earlier write to the same blocks";
      if (state_ == State::awaits_queue) cause = " behind earlier work in the CUDA stream";
      const std::string node = steps_.empty() ? "" : ", waiting for " + steps_.front().awaited();
      fail(make_error(ErrorCode::timed_out, "the deadline passed after {}{}{}",
                      format_duration(Clock::now() - operation_.started_), cause, node));
    });
    deadline_->fire_by(*limit);
  } else if (operation_.ticket_.must_wait || terms.backend != nullptr) {
    deadline_.emplace(lane_.loop(), [this] { check_patience(); });
    deadline_->fire_by(operation_.started_ + *operation_.region_.pool().settings().timeout);
  }
  is_home ? proceed() : run();
}

/// Links time out the job's own requests. It may also be stuck behind another transfer, for its
/// turn or for staging, and that one's deadline can be any.
void Job::check_patience() {
  const Region& region = operation_.region_;
  try {
    if (steps_.empty() && state_ != State::awaits_queue) region.check_silence(operation_.started_);
    deadline_->fire_by(Clock::now() + *region.pool().settings().timeout / 8);
  } catch (const Error& error) {
    fail(error);
  }
}

void Job::proceed() {
  if (state_ == State::awaits_turn && operation_.admitted_) state_ = State::awaits_queue;
  if (state_ != State::awaits_queue) return;
  try {
    auto& event = operation_.terms_.after;
    if (event && !event->fired()) return await_queue();
    event.reset();
  } catch (const std::exception&) {
    return fail(current_error());
  }
  operation_.launch();
  run();
}

void Job::await_queue() {
  check_queue_wait(operation_.terms_, operation_.region_.pool().settings(),
                   Clock::now() - operation_.started_);
  port_->poll_again(keep_alive_, *this);
}

void Job::run() {
  state_ = State::running;
  is_queued_ = true;
  port_->enqueue(*this);
  port_->pump();
}

Job::Pause Job::issue(std::ptrdiff_t& allowance) {
  Pause pause = Pause::needs_nothing;
  std::size_t shared_bytes = 0;
  const bool encrypts = operation_.terms_.writes && operation_.region_.cipher() != nullptr;
  const std::size_t window = encrypts ? kCiphertextWindow : operation_.max_under_way_;
  is_busy_ = true;
  while (has_more_ && steps_.size() < kMaxSteps && bytes_under_way_ < window) {
    if (!next_ && !find_next()) {
      has_more_ = false;
      break;
    }
    if (allowance <= 0 || shared_bytes >= kSharedBytes) {
      pause = Pause::out_of_turn;
      break;
    }
    Step::Room room;
    try {
      if (!find_room(room)) pause = Pause::needs_staging;
    } catch (const std::exception&) {
      fail(current_error());
    }
    if (pause == Pause::needs_staging || !has_more_) break;
    const Segment segment = *std::exchange(next_, std::nullopt);
    if (segment.column->holders().is_near && room.sums == nullptr)
      allowance -= static_cast<std::ptrdiff_t>(segment.bytes());
    bytes_under_way_ += segment.bytes();
    port_->note_start(*this, segment.bytes());
    if (!operation_.away_.empty()) shared_bytes += segment.bytes();
    lane_.take_step(steps_).start(*this, segment, std::move(room));
  }
  is_busy_ = false;
  if (pause == Pause::needs_nothing) {
    is_queued_ = false;
    end_if_idle();
  }
  return pause;
}

bool Job::find_next() {
  is_next_a_repeat_ = !repeats_.empty();
  next_ = is_next_a_repeat_ ? repeats_.back() : operation_.next_segment();
  if (is_next_a_repeat_) repeats_.pop_back();
  return next_.has_value();
}

/// For the next segment. Returns false if the port has none now.
bool Job::find_room(Step::Room& room) {
  room.enrolled = find_enrolled(*next_);
  if (!port_->has_staging()) return true;
  room.obstacle = is_next_a_repeat_ ? Obstacle::degraded : obstacle(*next_, room.enrolled.get());
  if (room.obstacle == Obstacle::none)
    return (room.sums = port_->take_sums(next_->bytes())) != nullptr;
  return (room.staging = port_->take_staging(next_->bytes())) != nullptr;
}

Registry::Entry Job::find_enrolled(const Segment& segment) {
  if (!segment.column->holders().has_rails || segment.whole() == nullptr) return nullptr;
  const ConstBuffer part(segment.whole(), segment.bytes());
  if (!enrolled_ || !enrolled_->covers(part)) {
    enrolled_ = operation_.region_.pool().registry().find(part, operation_.terms_.backend);
  }
  return enrolled_;
}

/// What keeps a segment from going straight to or from the GPU.
Obstacle Job::obstacle(const Segment& segment, const Enrolled* enrolled) const {
  if (operation_.region_.cipher() != nullptr) return Obstacle::encrypted;
  if (operation_.terms_.feeds_kernel) return Obstacle::fed;
  const Redundancy redundancy = operation_.region_.atlas().redundancy();
  const Network& network = lane_.network();
  if (network.station() != nullptr && operation_.terms_.writes) return Obstacle::no_gpudev;
  const bool has_keys =
      (enrolled != nullptr && enrolled->keys) || network.places_on(operation_.terms_.backend);
  const Obstacle found = operation_.terms_.writes
                             ? Put::obstacle(segment.column->holders(), redundancy, has_keys)
                             : DirectFetch::obstacle(segment, redundancy, has_keys, lane_);
  if (found != Obstacle::none && found != Obstacle::unregistered) return found;
  const auto address = reinterpret_cast<std::uintptr_t>(segment.whole());
  if (address == 0 || address % device::Summer::kAlignment != 0) return Obstacle::partial;
  return found == Obstacle::unregistered && enrolled != nullptr ? Obstacle::refused : found;
}

void Job::repeat_with_staging(const Segment& segment) {
  repeats_.push_back(segment);
  has_more_ = true;
}

void Job::on_step_ended(Step& step) {
  bytes_under_way_ -= step.segment().bytes();
  lane_.give_back(steps_, step);
  if (has_more_ && !is_queued_ && steps_.size() <= kMaxSteps / 2) {
    is_queued_ = true;
    port_->enqueue(*this);
    port_->pump_soon();
  }
  end_if_idle();
}

void Job::fail(const Error& error) {
  operation_.fail(error);
  stop();
}

void Job::stop() {
  if (state_ == State::unborn || state_ == State::ended) return;
  state_ = State::running;
  has_more_ = false;
  if (is_busy_) return;  // The operation has posted another call.
  if (std::exchange(is_queued_, false)) port_->dequeue(*this);
  is_busy_ = true;
  for (auto step = steps_.begin(); step != steps_.end();) (step++)->stop();
  is_busy_ = false;
  end_if_idle();
}

void Job::end_if_idle() {
  if (has_more_ || is_busy_ || !steps_.empty() || state_ == State::ended) return;
  state_ = State::ended;
  if (this == &operation_.home_) operation_.terms_.after.reset();
  enrolled_.reset();
  deadline_.reset();
  demand_.reset();
  lane_.retire(std::move(keep_alive_));
  operation_.on_job_ended();
}

}  // namespace farspan::client
