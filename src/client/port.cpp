#include "client/port.hpp"

#include "base/fail.hpp"
#include "base/units.hpp"
#include "client/region.hpp"
#include "transport/spinner.hpp"

namespace farspan::client {
namespace {

/// What the processor copies before the loop's other work gets its turn.
constexpr std::ptrdiff_t kTurnBytes = 1_MiB;
/// Enough for 64 MiB of blocks.
constexpr std::size_t kSumBytes = 64_KiB;

/// Prefetch is not starved: it gets a byte for this many of demand.
constexpr std::size_t kMostOvertaking = 8;

bool is_demand(const Job* job) { return !job->operation().is_prefetch(); }

trace::Tracer* tracer_of(Step& step) { return step.operation().region().pool().meter().tracer(); }

std::size_t sum_bytes(std::size_t bytes) {
  return bytes / codec::kBlockBytes * sizeof(std::uint32_t);
}

}  // namespace

using device::Direction;

Port::Port(transport::Loop& loop, device::Backend* backend, std::size_t staging_bytes,
           Duration spin)
    : backend_(backend),
      spin_(spin),
      pumper_(loop, [this] { pump(); }),
      staging_space_(staging_bytes),
      staging_bytes_(staging_bytes),
      sum_space_(kSumBytes),
      sum_starter_(loop, [this] { start_sums(); }),
      poller_(loop, [this] { poll(); }),
      poll_timer_(loop, [this] { poll(); }) {
  if (backend == nullptr) return;
  staging_ = backend->allocate_staging(staging_bytes);
  for (const Direction direction : {Direction::to_device, Direction::to_host}) {
    channels_.at(static_cast<std::size_t>(direction)).copier = backend->make_copier(direction);
  }
}

void Port::enqueue(Job& job) {
  jobs_.insert(is_demand(&job) ? first_prefetch() : jobs_.end(), &job);
}

std::deque<Job*>::iterator Port::first_prefetch() {
  if (jobs_.empty() || is_demand(jobs_.back())) return jobs_.end();
  return std::partition_point(jobs_.begin(), jobs_.end(), is_demand);
}

void Port::note_start(const Job& job, std::size_t bytes) {
  if (!is_demand(&job)) {
    overtaken_ -= std::min(overtaken_, kMostOvertaking * bytes);
  } else {
    overtaken_ = is_demand(jobs_.back()) ? 0 : overtaken_ + bytes;
  }
}

void Port::dequeue(Job& job) {
  std::erase(jobs_, &job);
  if (!jobs_.empty()) pump_soon();
}

void Port::pump() {
  std::ptrdiff_t allowance = kTurnBytes;
  while (!jobs_.empty()) {
    const bool is_prefetch_due =
        overtaken_ >= kMostOvertaking * kTurnBytes && !is_demand(jobs_.back());
    Job* job = is_prefetch_due ? *first_prefetch() : jobs_.front();
    const Job::Pause pause = job->issue(allowance);
    if (pause == Job::Pause::out_of_turn) pump_soon();
    if (pause != Job::Pause::needs_nothing) return;
    jobs_.erase(std::find(jobs_.begin(), jobs_.end(), job));
  }
}

std::byte* Port::take_staging(std::size_t bytes) {
  const auto offset = staging_space_.take(bytes);
  return offset ? staging_->data() + *offset : nullptr;
}

void Port::give_back_staging(const std::byte* staging, std::size_t bytes) {
  staging_space_.give_back(staging - staging_->data(), bytes);
  if (!jobs_.empty()) pump_soon();
}

const transport::rdma::Registered* Port::staging_keys(const transport::rdma::Fabric& fabric) {
  if (staging_keys_) return staging_keys_->get();
  try {
    staging_keys_ = std::make_unique<transport::rdma::Registered>(
        fabric, Buffer(staging_->data(), staging_bytes_));
  } catch (const Error& error) {
    staging_keys_.emplace();
    log::warning("bytes for a GPU are copied once more: {}", error.what());
  }
  return staging_keys_->get();
}

std::uint32_t* Port::take_sums(std::size_t bytes) {
  if (!sums_) sums_ = backend_->allocate_staging(kSumBytes);
  const auto offset = sum_space_.take(sum_bytes(bytes));
  return offset ? reinterpret_cast<std::uint32_t*>(sums_->data() + *offset) : nullptr;
}

void Port::give_back_sums(const std::uint32_t* sums, std::size_t bytes) {
  sum_space_.give_back(reinterpret_cast<const std::byte*>(sums) - sums_->data(), sum_bytes(bytes));
  if (!jobs_.empty()) pump_soon();
}

void Port::sum(Step& step) {
  trace_to(tracer_of(step));
  unsummed_.push_back(&step);
  sum_starter_.schedule();
}

/// All that has landed in one turn shares a flush and a mark.
void Port::start_sums() {
  Channel& channel = channels_.back();
  const std::vector<Step*> steps = std::exchange(unsummed_, {});
  try {
    if (!channel.copier) channel.copier = backend_->make_summer();
    if (!std::all_of(steps.begin(), steps.end(), std::mem_fn(&Step::writes)))
      backend_->flush_remote_writes();
  } catch (const std::exception&) {
    const Error error = current_error();
    for (Step* step : steps) step->on_copied(&error);
    return;
  }
  for (Step* step : steps) {
    Copy& copy = channel.copies.emplace_back(Copy{.passenger = step, .error = {}});
    if (tracer_ != nullptr) trace_start(copy, "verify on the device", step->segment().bytes());
    try {
      step->start_sums(static_cast<device::Summer&>(*channel.copier));
    } catch (const std::exception&) {
      copy.error = current_error();
    }
  }
  mark(channel, steps.size());
}

template <class ForEachPart>
void Port::copy_parts(Direction direction, ForEachPart for_each_part, std::byte* staging,
                      Passenger& passenger) {
  Channel& channel = channels_.at(static_cast<std::size_t>(direction));
  Copy& copy = channel.copies.emplace_back(Copy{.passenger = &passenger, .error = {}});
  if (tracer_ != nullptr) {
    std::size_t bytes = 0;
    for_each_part(
        [&](std::size_t /*offset*/, std::byte* /*caller*/, std::size_t size) { bytes += size; });
    trace_start(copy,
                direction == Direction::to_device ? "copy to the device" : "copy from the device",
                bytes);
  }
  try {
    for_each_part([&](std::size_t offset, std::byte* caller, std::size_t size) {
      direction == Direction::to_device ? channel.copier->copy(caller, staging + offset, size)
                                        : channel.copier->copy(staging + offset, caller, size);
    });
  } catch (const std::exception&) {
    copy.error = current_error();  // The parts that did start must still be awaited.
  }
  mark(channel, 1);
}

void Port::copy(Direction direction, const Segment& segment, std::byte* staging, Step& step) {
  trace_to(tracer_of(step));
  copy_parts(
      direction, [&](auto copy) { segment.for_each_part(copy); }, staging, step);
}

void Port::copy(Direction direction, std::span<const Item> pieces, std::uint64_t offset,
                std::byte* staging, Passenger& passenger) {
  const auto for_each_part = [&](auto copy) {
    for (const Item& piece : pieces) copy(piece.offset - offset, piece.data, piece.size);
  };
  copy_parts(direction, for_each_part, staging, passenger);
}

void Port::trace_start(Copy& copy, const char* verb, std::size_t bytes) {
  copy.span = {.verb = verb, .from = Clock::now(), .bytes = bytes};
  tracer_->copies.gauge.enter(copy.span.from, bytes);
}

void Port::trace_end(const Copy& copy) {
  trace::Span span = copy.span;
  span.to = Clock::now();
  span.trouble = copy.error ? "failed" : nullptr;
  tracer_->copies.gauge.leave(span.from, span.to, span.bytes,
                              copy.error ? std::nullopt : std::optional(span.bytes));
  tracer_->add(span);
}

/// Has the channel's latest copies awaited.
void Port::mark(Channel& channel, std::size_t copies) {
  try {
    const std::uint64_t fresh = channel.copier->mark();
    std::for_each_n(channel.copies.rbegin(), copies, [&](Copy& copy) { copy.mark = fresh; });
  } catch (const std::exception&) {
    channel.give_up(current_error());
  }
  active_at_ = Clock::now();
  poller_.schedule();
}

void Port::poll_again(std::shared_ptr<Operation> owner, Job& job) {
  waiting_.emplace_back(std::move(owner), &job);
  if (is_polling_) return;
  active_at_ = Clock::now();
  poller_.schedule();
}

void Port::poll() {
  bool is_active = false;
  for (Channel& channel : channels_) is_active |= reap(channel);
  // A job that must go on waiting comes back through `poll_again`.
  const auto waiting = std::exchange(waiting_, {});
  is_polling_ = true;
  for (const auto& [owner, job] : waiting) job->proceed();
  is_polling_ = false;
  is_active |= waiting_.size() != waiting.size();

  const auto is_idle = [](const Channel& channel) { return channel.copies.empty(); };
  if (waiting_.empty() && std::all_of(channels_.begin(), channels_.end(), is_idle)) return;
  const Clock::time_point now = Clock::now();
  if (is_active) active_at_ = now;
  const Duration quiet = now - active_at_;
  if (transport::Spinner::own().goes_on(active_at_, spin_)) return poller_.schedule();
  poll_timer_.fire_by(now + std::clamp<Duration>(quiet / 8, 30us, 1ms));
}

bool Port::reap(Channel& channel) {
  if (channel.copies.empty()) return false;
  std::uint64_t reached = 0;
  try {
    reached = channel.copier->reached();
  } catch (const std::exception&) {
    channel.give_up(current_error());
  }
  const std::size_t before = channel.copies.size();
  while (!channel.copies.empty() && channel.copies.front().mark <= reached) {
    const Copy copy = std::move(channel.copies.front());
    channel.copies.pop_front();
    if (copy.span.verb != nullptr) trace_end(copy);
    copy.passenger->on_copied(copy.error ? &*copy.error : nullptr);
  }
  return channel.copies.size() != before;
}

}  // namespace farspan::client
