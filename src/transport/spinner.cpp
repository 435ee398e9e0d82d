#include "transport/spinner.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/units.hpp"

namespace farspan::transport {
namespace {

/// How often a polling thread offers its core to others.
constexpr Duration kOfferEvery = 20us;
/// A yield that returns sooner cannot have run another thread.
constexpr Duration kShortestSwitch = 2us;
/// One or two in a row are only a timer or a kernel thread.
constexpr unsigned kFreeStrikes = 2;
constexpr unsigned kMostStrikes = 10;
/// While replies come quickly it makes no offers, so strikes must also lapse by themselves.
constexpr Duration kStrikeLifetime = 10ms;

long switches_so_far() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace

Spinner& Spinner::own() {
  thread_local Spinner spinner;
  return spinner;
}

bool Spinner::goes_on(Clock::time_point idle_since, Duration spin) {
  const Clock::time_point now = Clock::now();
  if (now - idle_since >= spin || now < paused_until_) return false;
  if (now - std::max(idle_since, yielded_at_) < kOfferEvery) return true;
  if (now - std::max(yielded_at_, paused_until_) > kStrikeLifetime) strikes_ /= 2;
  if (!core_was_wanted(now)) {
    strikes_ /= 2;
    return true;
  }
  strikes_ = std::min(strikes_ + 1, kMostStrikes);
  if (strikes_ > kFreeStrikes)
    paused_until_ = yielded_at_ + 250us * (1U << (strikes_ - kFreeStrikes));
  return true;
}

bool Spinner::core_was_wanted(Clock::time_point before) {
  const long switches = switches_so_far();
  sched_yield();
  yielded_at_ = Clock::now();
  // Interrupts and hypervisors take time too.
  return yielded_at_ - before >= kShortestSwitch && switches_so_far() != switches;
}

}  // namespace farspan::transport
