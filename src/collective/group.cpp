#include "collective/group.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "collective/trees.hpp"

namespace farspan::collective {
namespace {

void check_algorithm(const Signature& call, Algorithm wanted) {
  if (call.is_on_gpu)
    fail(ErrorCode::unsupported, "on a GPU, NCCL chooses the algorithm; see its NCCL_ALGO");
  const std::span<const Algorithm> all = algorithms_of(call.collective);
  if (std::find(all.begin(), all.end(), wanted) != all.end()) return;
  std::string names = "auto";
  for (const Algorithm algorithm : all) names.append(", ").append(to_string(algorithm));
  fail(ErrorCode::unsupported, "it has no algorithm {}; use one of {}", to_string(wanted), names);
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

bool Group::is_first_thread() {
  if (first_thread_.load(std::memory_order_relaxed) == pthread_self()) return true;
  if (has_other_callers_.load(std::memory_order_relaxed) || gettid() != getpid()) return false;
  first_thread_ = pthread_self();
  return true;
}

Order Group::prepare(const Request& request, const CallOptions& options) const {
  Order order(request, rank(), size());
  Signature& call = order.call;
  call.tag = options.tag;
  call.is_on_gpu = !options.device.is_host() && call.collective != Collective::barrier;
  if (options.algorithm != Algorithm::automatic) {
    check_algorithm(call, options.algorithm);
    call.algorithm = options.algorithm;
  } else if (!call.is_on_gpu) {
    call.algorithm = costs_->choose(call.collective, order.bytes);
  }
  return order;
}

std::shared_ptr<Call> Group::start(const Request& request, const CallOptions& options) {
  if (!is_first_thread()) has_other_callers_.store(true, std::memory_order_relaxed);
  Order order =
      with_context([&] { return fmt::format("cannot {}", to_string(request.collective)); },
                   [&] { return prepare(request, options); });
  if (order.call.is_on_gpu) return start_on_gpu(std::move(order), options);
  std::shared_ptr<Call> call;
  const auto begin = [&] {
    if (engine_->dash(order)) return;
    engine_->start(call = std::make_shared<Call>(std::move(order), options));
  };
  if (options.background || posted_ != 0 || !loop_.try_run(begin))
    submit(call = std::make_shared<Call>(std::move(order), options));
  return call;
}

void Group::submit(const std::shared_ptr<Call>& call) {
  if (!call->is_in_background && posted_ == 0 && loop_.try_run([&] { engine_->start(call); }))
    return;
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

Order Group::run(Order order, Deadline deadline) {
  const auto call = std::make_shared<Call>(std::move(order), CallOptions{.deadline = deadline});
  submit(call);
  wait(*call, Clock::time_point::max(), true);
  call->check();
  return call->order;
}

std::shared_ptr<Call> Group::start_on_gpu(Order order, const CallOptions& options) {
  const std::lock_guard turn(gpu_turn_);
  with_context([&] { return fmt::format("cannot {}", to_string(order.call.collective)); },
               [&] { nccl_.check(order, options, rank(), size()); });
  auto call = std::make_shared<Call>(run(std::move(order), options.deadline), options);
  if (!nccl_.has_started()) start_nccl(options.device, options.deadline);
  try {
    call->has_finished =
        nccl_.enqueue(call->order, rank(), size(), options.queue, limit_of(options.deadline));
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
    run(prepare({Collective::broadcast, id, id, Scalar::uint8}, {}), deadline);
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
