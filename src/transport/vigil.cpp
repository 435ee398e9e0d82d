#include "transport/vigil.hpp"

#include "base/units.hpp"

namespace farspan::transport {

void Vigil::watch(const Exchange& exchange, bool was_idle) {
  if (was_idle) pace_.restart(heard_at_ = Clock::now());
  awaited_blocks_ += exchange.header.blocks;
  publish();
  if (exchange.patient_since) watchdog_.fire_by(expiry(exchange));
  if (exchange.alert != Exchange::Alert::never) alert_by(due(exchange));
  if (options_.pings) watchdog_.fire_by(Clock::now() + options_.timeout / 4);
}

Clock::time_point Vigil::expiry(const Exchange& exchange) const {
  return std::max(heard_at_, *exchange.patient_since) + options_.timeout;
}

Clock::time_point Vigil::due(const Exchange& exchange) const {
  return exchange.alert == Exchange::Alert::when_slow ? pace_.slow_at()
                                                      : heard_at_ + options_.silent_after;
}

void Vigil::alert_by(Clock::time_point time) {
  alert_at_ = std::min(alert_at_, time);
  alerter_.fire_by(time);
}

void Vigil::check_alerts() {
  constexpr Duration kOversleep = 10ms;
  const Clock::time_point now = Clock::now();
  // If it was this process that stood still, the node may not even have had the requests.
  const bool overslept = now - std::exchange(alert_at_, Clock::time_point::max()) > kOversleep;
  has_given_grace_ = overslept && !has_given_grace_ && late_replies_ == 0;
  if (has_given_grace_) return alert_by(now + kOversleep);
  ward_.for_each_exchange([&](Exchange& exchange) {
    if (exchange.alert == Exchange::Alert::never) return;
    if (due(exchange) > now) return alert_by(due(exchange));
    late_replies_ = ward_.unanswered();
    exchange.alert = Exchange::Alert::never;
    exchange.on_late();
  });
}

void Vigil::check_silence() {
  const Clock::time_point now = Clock::now();
  bool anyone_waits = false;
  ward_.for_each_exchange([&](Exchange& exchange) {
    if (exchange.patient_since && expiry(exchange) <= now)
      return exchange.on_silence(ward_.describe_silence(now - heard_at_));
    if (exchange.patient_since) watchdog_.fire_by(expiry(exchange));
    anyone_waits = true;
  });
  if (!options_.pings || !anyone_waits) return;
  watchdog_.fire_by(now + options_.timeout / 4);
  ward_.ping();
}

}  // namespace farspan::transport
