#include "transport/dpdk/outlet.hpp"

#include "transport/dpdk/pipe.hpp"

namespace farspan::transport::dpdk {
namespace {

constexpr Duration kShortestSleep = 30us;
constexpr Duration kLongestSleep = 1ms;
/// After this long, sockets get their share of the polls again.
constexpr Duration kExpectedWithin = 1ms;

}  // namespace

Outlet::Outlet(Station& station, Loop& loop) : station_(station), loop_(loop) {
  loop_.add_poller(*this);
  keep_waking();
}

/// The timer is always set, since a helper may use it up while the loop's own thread sleeps on.
void Outlet::keep_waking() { later_.fire_by(Clock::now() + kLongestSleep); }

void Outlet::list(Pipe& pipe) {
  if (!std::exchange(pipe.is_listed_, true)) listed_.push_back(&pipe);
}

void Outlet::note_frames() {
  if (!std::exchange(has_frames_, true) && !loop_.is_awake()) loop_.post([] {});
}

void Outlet::be_active(Clock::time_point now) {
  active_at_ = now;
  is_expecting_ = true;
  loop_.expect_more();
}

void Outlet::forget(Pipe& pipe) {
  std::erase(listed_, &pipe);
  for (auto& [ready, events] : ready_) {
    if (ready == &pipe) ready = nullptr;
  }
}

void Outlet::collect() {
  ready_.clear();
  std::erase_if(listed_, [this](Pipe* pipe) {
    const std::uint32_t events = pipe->events();
    if (events != 0) ready_.emplace_back(pipe, events);
    pipe->is_listed_ = events != 0 || pipe->awaits_placing_;
    return !pipe->is_listed_;
  });
}

bool Outlet::poll() {
  std::unique_lock lock(station_.mutex_, std::try_to_lock);
  if (!lock) return false;
  const Clock::time_point now = Clock::now();
  station_.poll(now);
  collect();
  const bool is_busy = std::exchange(has_frames_, false) || !ready_.empty();
  lock.unlock();
  is_expecting_ = now - active_at_ < kExpectedWithin;
  if (is_busy) be_active(now);
  if (ready_.empty()) return is_busy;
  // A watcher may close the last pipe.
  const auto self = shared_from_this();
  for (const auto& [pipe, events] : ready_) {
    if (pipe != nullptr && pipe->watcher_ != nullptr) pipe->watcher_->on_ready(events);
  }
  return true;
}

void Outlet::prepare_to_sleep() {
  {
    const std::lock_guard lock(station_.mutex_);
    collect();
    if (has_frames_ || !ready_.empty() || !station_.own_frames_.empty())
      return next_turn_.schedule();
  }
  const Clock::time_point now = Clock::now();
  later_.fire_by(now + std::clamp((now - active_at_) / 8, kShortestSleep, kLongestSleep));
}

}  // namespace farspan::transport::dpdk
