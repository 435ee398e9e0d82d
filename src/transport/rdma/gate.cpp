#include "transport/rdma/gate.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace farspan::transport::rdma {
namespace {

/// Small requests wait for company while others are in flight, until they amount to this.
constexpr std::size_t kGateBatchBytes = 64_KiB;
/// Prefetch is not starved: it goes once this many times its size has overtaken it.
constexpr std::size_t kMostOvertaking = 8;
/// What a cap lets through at once after a pause. It also makes up for a timer that fires late.
constexpr Duration kBurst = 2ms;

}  // namespace

std::optional<Clock::time_point> RateCap::take(std::size_t bytes) {
  if (rate_ == 0) return std::nullopt;
  const Clock::time_point now = Clock::now();
  const Duration cost = std::chrono::nanoseconds(bytes * 1'000'000'000 / rate_);
  for (Clock::time_point paid = paid_until_;;) {
    if (paid > now) return paid;
    if (paid_until_.compare_exchange_weak(paid, std::max(paid, now - kBurst) + cost)) return {};
  }
}

void Gate::wake(Source& source, std::size_t bytes) {
  if (std::find(sources_.begin(), sources_.end(), &source) == sources_.end()) {
    sources_.push_back(&source);
  }
  batched_ += bytes;
  const bool can_wait =
      bytes != 0 && in_flight_ != 0 && batched_ < kGateBatchBytes && loop_.is_awake();
  can_wait ? runner_.schedule_lazily() : runner_.schedule();
}

void Gate::count(std::ptrdiff_t change) {
  in_flight_ += change;
  if (change < 0 && !sources_.empty()) runner_.schedule();
}

void Gate::run() {
  batched_ = 0;
  // Under a cap, whichever asks first would otherwise get it all.
  for (int idle = 0; idle < 2; prefers_writes_ = !prefers_writes_) {
    const bool has_started = prefers_writes_ ? start(Kind::write, find(Kind::write)) : start_read();
    idle = has_started ? 0 : idle + 1;
  }
  std::erase_if(sources_, [](Source* source) { return !source->post(); });
}

bool Gate::start_read() {
  const Candidate demand = find(Kind::demand);
  const Candidate prefetch = find(Kind::prefetch);
  if (prefetch.bytes == 0) overtaken_ = 0;
  const auto fits = [&](std::size_t bytes, std::size_t limit) {
    return in_flight_ == 0 || in_flight_ + bytes <= limit;
  };
  if (demand.bytes != 0 && overtaken_ <= kMostOvertaking * prefetch.bytes) {
    if (!fits(demand.bytes, window_) || !start(Kind::demand, demand)) return false;
    overtaken_ += demand.bytes;
    return true;
  }
  // It leaves room, so that a demand read need not wait for it to land.
  const std::size_t limit = demand.bytes != 0 ? window_ : window_ / 4 * 3;
  if (!fits(prefetch.bytes, limit) || !start(Kind::prefetch, prefetch)) return false;
  overtaken_ = 0;
  return true;
}

Gate::Candidate Gate::find(Kind kind) {
  const std::size_t turn = turns_[static_cast<std::size_t>(kind)];
  for (std::size_t step = 0; step < sources_.size(); ++step) {
    const std::size_t source = (turn + step) % sources_.size();
    if (const std::size_t bytes = sources_[source]->peek(kind)) return {source, bytes};
  }
  return {};
}

bool Gate::start(Kind kind, Candidate candidate) {
  if (candidate.bytes == 0) return false;
  if (const auto later = cap_.take(candidate.bytes)) {
    pacer_.fire_by(*later);
    return false;
  }
  turns_[static_cast<std::size_t>(kind)] = candidate.source + 1;
  sources_[candidate.source]->start(kind);
  return true;
}

}  // namespace farspan::transport::rdma
