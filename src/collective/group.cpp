#include "collective/group.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "collective/trees.hpp"

namespace farspan::collective {
namespace {

bool is_first_thread() {
  // A forked child's only thread may have been another in its parent.
  thread_local struct {
    Birthplace birthplace;
    bool is_first = gettid() == getpid();
  } known;
  if (!known.birthplace.is_here()) known = {};
  return known.is_first;
}

}  // namespace

Group::~Group() {
  close();
  loop_.stop();
}

void Group::close() {
  const std::lock_guard lock(closing_);
  // First, so that nobody comes for the next group of this name, and finds this one.
  venue_.reset();
  on_loop([this] {
    if (engine_) engine_->close();
  });
  const Clock::time_point limit = Clock::now() + 1s;
  while (!on_loop([this] { return !referee_ || referee_->is_flushed(); }) && Clock::now() < limit)
    std::this_thread::sleep_for(1ms);
  on_loop([this] {
    if (door_) door_->shut();
    referee_.reset();
  });
  if (ports_.fabric) ports_.fabric->await_background();
  nccl_.finish();
}

std::vector<Path> Group::paths() {
  return on_loop([this] { return engine_->paths(); });
}

std::shared_ptr<Call> Group::prepare(const Request& request, const CallOptions& options) {
  auto call = with_context([&] { return fmt::format("cannot {}", to_string(request.collective)); },
                           [&] { return std::make_shared<Call>(request, rank(), size(), options); });
  Signature& signature = call->order.call;
  signature.tag = options.tag;
  signature.is_on_gpu = !options.device.is_host();
  if (options.algorithm == Algorithm::automatic) {
    if (!signature.is_on_gpu)
      signature.algorithm = costs_->choose(request.collective, call->order.bytes);
    return call;
  }
  if (signature.is_on_gpu)
    fail(ErrorCode::unsupported, "on a GPU, NCCL chooses the algorithm; see its NCCL_ALGO");
  std::string names;
  for (const Algorithm algorithm : algorithms_of(request.collective)) {
    if (algorithm == options.algorithm) signature.algorithm = algorithm;
    names.append(", ").append(to_string(algorithm));
  }
  if (signature.algorithm == options.algorithm) return call;
  fail(ErrorCode::unsupported, "{} has no algorithm {}; use one of auto{}",
       to_string(request.collective), to_string(options.algorithm), names);
}

std::shared_ptr<Call> Group::start(const Request& request, const CallOptions& options) {
  if (!is_first_thread()) has_other_callers_.store(true, std::memory_order_relaxed);
  if (!options.device.is_host() && request.collective != Collective::barrier)
    return start_on_gpu(request, options);
  std::shared_ptr<Call> call = options.device.is_host()
                                   ? prepare(request, options)
                                   : prepare(request, {.deadline = options.deadline, .tag = options.tag});
  submit(call);
  return call;
}

void Group::submit(const std::shared_ptr<Call>& call) {
  if (!call->is_in_background && posted_ == 0 && loop_.try_run([&] { engine_->start(call); })) return;
  ++posted_;
  loop_.post([this, call] {
    engine_->start(call);
    --posted_;
  });
}

bool Group::wait(Call& call, Clock::time_point limit, bool insists) {
  if (call.done()) return true;
  const bool blocks = insists && is_first_thread() && !has_other_callers_;
  if (blocks) call.is_blocking.store(true, std::memory_order_relaxed);
  const bool is_done = call.wait_until(loop_, limit);
  if (blocks) call.is_blocking.store(false, std::memory_order_relaxed);
  return is_done;
}

void Group::cancel(Call& call) {
  if (call.done()) return;
  on_loop([&] {
    if (call.done()) return;
    engine_->give_up(make_error(ErrorCode::cancelled, "rank {} has cancelled its {}, {}", rank(),
                                name_call(call.order.call), describe(call.order.call)));
  });
}

void Group::run(const std::shared_ptr<Call>& call) {
  submit(call);
  wait(*call, Clock::time_point::max(), true);
  call->check();
}

std::shared_ptr<Call> Group::start_on_gpu(const Request& request, const CallOptions& options) {
  CallOptions here = options;
  here.background = false;
  const std::shared_ptr<Call> agreement = prepare(request, here);
  const std::lock_guard turn(gpu_turn_);
  with_context([&] { return fmt::format("cannot {}", to_string(request.collective)); },
               [&] { nccl_.check(agreement->order, options, rank(), size()); });
  run(agreement);
  if (!nccl_.has_started()) start_nccl(options.device, options.deadline);
  std::shared_ptr<Call> call = prepare(request, options);
  call->order.call = agreement->order.call;
  try {
    call->has_finished = nccl_.enqueue(call->order, rank(), size(), options.queue, limit_of(options.deadline));
  } catch (const Error&) {
    fail_everywhere();
  }
  submit(call);
  return call;
}

Clock::time_point Group::limit_of(Deadline deadline) const {
  return deadline.time().value_or(Clock::now() + *settings_.timeout);
}

void Group::start_nccl(Device device, Deadline deadline) {
  try {
    nccl::UniqueId id = rank() == 0 ? NcclCalls::make_id() : nccl::UniqueId{};
    run(prepare({Collective::broadcast, id, id, Scalar::uint8}, {.deadline = deadline}));
    nccl_.start(device, id, rank(), size(), limit_of(deadline));
  } catch (const Error&) {
    fail_everywhere();
  }
}

void Group::fail_everywhere() {
  const Error cause = current_error();
  throw on_loop([&] {
    engine_->give_up(make_error(cause.code(), "rank {} cannot go on: {}", rank(), cause.what()));
    return engine_->ending();
  });
}

}  // namespace farspan::collective
