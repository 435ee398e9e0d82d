#include "client/trace/gauge.hpp"

#include "base/units.hpp"

namespace farspan::client::trace {
namespace {

/// Either is deep. The format fixes both.
constexpr std::uint64_t kDeepBytes = 256_KiB;
constexpr std::uint64_t kDeepCount = 32;

}  // namespace

/// Threads read the clock before they get the lock, so `now` may be a little behind.
void Gauge::advance(Clock::time_point now) {
  if (now <= totals_.to) return;
  const Duration step = now - totals_.to;
  totals_.to = now;
  if (totals_.open == 0) return;
  totals_.busy += step;
  if (totals_.open >= kDeepCount || totals_.open_bytes >= kDeepBytes) totals_.deep += step;
  totals_.summed += step * static_cast<Duration::rep>(totals_.open);
  totals_.byte_seconds += to_seconds(step) * static_cast<double>(totals_.open_bytes);
}

void Gauge::enter(Clock::time_point now, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (totals_.count++ == 0) totals_.from = now;
  advance(now);
  ++totals_.open;
  totals_.open_bytes += bytes;
}

void Gauge::leave(Clock::time_point since, Clock::time_point now, std::uint64_t bytes,
                  std::optional<std::uint64_t> moved) {
  const std::lock_guard lock(mutex_);
  advance(now);
  --totals_.open;
  totals_.open_bytes -= bytes;
  if (!moved) return;
  totals_.bytes += *moved;
  if (totals_.least == Duration() || now - since < totals_.least) totals_.least = now - since;
}

Gauge::Totals Gauge::read() {
  const std::lock_guard lock(mutex_);
  if (totals_.open != 0) advance(Clock::now());
  return totals_;
}

}  // namespace farspan::client::trace
