#include "transport/loop.hpp"

#include <sys/timerfd.h>

#include <array>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "base/units.hpp"
#include "transport/spinner.hpp"

namespace farspan::transport {
namespace {

/// The longest that work can lie still after the last thread that helped has left.
constexpr Duration kStandAside = 1ms;

/// Of this many polls, all but one go straight to the poller or the likely socket.
constexpr unsigned kDirectPolls = 8;

using EventRoom = std::array<epoll_event, 64>;

}  // namespace

void Loop::Timer::fire_by(Clock::time_point time) {
  if (entry_ && (*entry_)->first <= time) return;
  cancel();
  entry_ = loop_.timers_.emplace(time, this);
  if (time < loop_.alarm_time_) loop_.set_alarm(time);
}

void Loop::Timer::cancel() {
  if (entry_) loop_.timers_.erase(*std::exchange(entry_, std::nullopt));
}

Loop::Chore::~Chore() {
  if (queued_) *std::find(loop_.chores_.begin(), loop_.chores_.end(), this) = nullptr;
}

Loop::Demand::Demand(Loop& loop) : loop_(loop) {
  if (loop_.demand_++ != 0) return;
  const std::lock_guard lock(loop_.inbox_mutex_);
  loop_.needed_.notify_one();
}

Loop::Loop(const char* name, Duration spin)
    : spin_(spin),
      epoll_("make an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); }),
      alarm_("make a timer",
             [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) {
  for (const int fd : {bell_.fd(), alarm_.get()}) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) fail_errno("watch a descriptor");
  }
  thread_ = start_thread(name, [this] { run(); });
}

void Loop::stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  post([] {});
  thread_.join();
}

void Loop::post(std::function<void()> task) {
  {
    const std::lock_guard lock(inbox_mutex_);
    inbox_.push_back(std::move(task));
    has_inbox_ = true;
  }
  needed_.notify_one();
  if (sleeping_) bell_.ring();
}

void Loop::watch(int fd, std::uint32_t events, Watcher& watcher) {
  if (static_cast<std::size_t>(fd) >= watchers_.size()) watchers_.resize(fd + 1);
  epoll_event event{.events = events, .data = {.fd = fd}};
  const int change = watchers_[fd] == nullptr ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (epoll_ctl(epoll_.get(), change, fd, &event) != 0) fail_errno("watch a socket");
  watchers_[fd] = &watcher;
}

void Loop::unwatch(int fd) {
  if (static_cast<std::size_t>(fd) >= watchers_.size() || watchers_[fd] == nullptr) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  watchers_[fd] = nullptr;
  if (likely_fd_ == fd) likely_fd_ = -1;
}

void Loop::help(const std::atomic<bool>& done, Clock::time_point limit) {
  Clock::time_point now = Clock::now();
  Clock::time_point busy_at = now;
  while (true) {
    helped_at_.store(now, std::memory_order_relaxed);
    const bool busy = try_turn(now >= limit);
    if (done.load(std::memory_order_acquire)) return;
    now = Clock::now();
    if (busy) busy_at = now;
    if (now >= limit || (!busy && !Spinner::own().goes_on(busy_at, spin_))) return;
  }
}

bool Loop::try_turn(bool is_only_one) {
  const std::unique_lock turn(turn_, std::try_to_lock);
  if (!turn) return false;
  bool busy = run_inbox();
  busy |= run_chores();
  const bool has_polled_something = poll(is_only_one);
  if (urgent_ && !busy) run_chores();
  hand_back();
  return busy || has_polled_something;
}

/// Handles what is ready, without blocking, and returns whether there was anything. Unless it
/// `is_thorough`, it may pass over sockets and timers.
bool Loop::poll(bool is_thorough) {
  if (!is_thorough && ++polls_ % kDirectPolls != 0) {
    if (is_any_poller_expecting()) return run_pollers();
    if (likely_fd_ >= 0 && watchers_[likely_fd_] != nullptr)
      return watchers_[likely_fd_]->try_receive();
  }
  EventRoom room;
  const auto events = collect(room, 0);
  return handle(events) || !events.empty();
}

bool Loop::is_any_poller_expecting() const {
  return std::any_of(pollers_.begin(), pollers_.end(),
                     [](const Poller* poller) { return poller->is_expecting(); });
}

bool Loop::run_pollers() {
  bool is_busy = false;
  // NOLINTNEXTLINE(modernize-loop-convert): one may remove itself.
  for (std::size_t i = 0; i < pollers_.size(); ++i) is_busy |= pollers_[i]->poll();
  return is_busy;
}

void Loop::spin() {
  for (Clock::time_point busy_at = Clock::now(); !has_inbox_;) {
    std::unique_lock turn(turn_);
    const bool busy = poll();
    if (!chores_.empty() || stopping_) return;
    if (busy && std::exchange(expects_more_, false)) busy_at = Clock::now();
    turn.unlock();
    if (!busy && !Spinner::own().goes_on(busy_at, spin_)) return;
  }
}

/// Before a helper gives up the turn: what it leaves behind must not wait for an event. That
/// includes tasks whose bell it has cleared.
void Loop::hand_back() {
  if (!sleeping_) return;
  if (urgent_ || has_inbox_ || is_any_poller_expecting()) bell_.ring();
}

void Loop::run() {
  EventRoom room;
  std::span<const epoll_event> events;
  while (!stopping_) {
    if (stand_aside()) {
      events = {};
      continue;
    }
    bool may_sleep = false;
    bool polls = false;
    {
      const std::lock_guard turn(turn_);
      handle(events);
      run_inbox();
      run_chores();
      for (std::size_t i = 0; i < pollers_.size() && chores_.empty() && !expects_more_; ++i)
        pollers_[i]->prepare_to_sleep();
      may_sleep = chores_.empty();
      polls = may_sleep && std::exchange(expects_more_, false);
      sleeping_ = may_sleep && !polls;
    }
    if (polls) {
      spin();
      events = {};
      continue;
    }
    events = collect(room, may_sleep && !has_inbox_ && !stopping_ ? -1 : 0);
    sleeping_ = false;
  }
}

bool Loop::stand_aside() {
  const Clock::time_point helped_at = helped_at_.load(std::memory_order_relaxed);
  const auto needed = [this] { return demand_ != 0 || has_inbox_; };
  if (helped_at == Clock::time_point() || needed() || Clock::now() >= helped_at + kStandAside) {
    return false;
  }
  std::unique_lock lock(inbox_mutex_);
  needed_.wait_until(lock, helped_at + kStandAside, needed);
  return true;
}

std::span<const epoll_event> Loop::collect(std::span<epoll_event> room, int timeout_ms) const {
  const int count =
      epoll_wait(epoll_.get(), room.data(), static_cast<int>(room.size()), timeout_ms);
  return room.first(std::max(count, 0));
}

/// Returns whether a poller had anything.
bool Loop::handle(std::span<const epoll_event> events) {
  bool alarm_rang = false;
  for (const epoll_event& event : events) {
    const int fd = event.data.fd;
    if (fd == bell_.fd()) {
      // While stopping, the bell must reach the loop's own thread.
      if (!stopping_) bell_.clear();
    } else if (fd == alarm_.get()) {
      alarm_rang = true;
    } else if (watchers_[fd] != nullptr) {
      watchers_[fd]->on_ready(event.events);
    }
  }
  const bool has_polled = run_pollers();
  // Last, so that an answer that has arrived beats its timeout.
  if (alarm_rang) run_timers();
  return has_polled;
}

bool Loop::run_inbox() {
  if (!has_inbox_) return false;
  {
    const std::lock_guard lock(inbox_mutex_);
    tasks_.swap(inbox_);
    has_inbox_ = false;
  }
  for (const auto& task : tasks_) task();
  tasks_.clear();
  return true;
}

bool Loop::run_chores() {
  urgent_ = false;
  // Those that are scheduled meanwhile wait for the next round.
  const std::size_t count = chores_.size();
  for (std::size_t i = 0; i < count; ++i) {
    if (Chore* chore = std::exchange(chores_[i], nullptr)) {
      chore->queued_ = false;
      chore->action_();
    }
  }
  chores_.erase(chores_.begin(), chores_.begin() + static_cast<std::ptrdiff_t>(count));
  if (chores_.empty()) urgent_ = false;
  return count != 0;
}

void Loop::run_timers() {
  const Clock::time_point now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first <= now) {
    Timer* timer = timers_.begin()->second;
    timer->cancel();
    const auto action = timer->action_;  // It may destroy its timer.
    action();
  }
  set_alarm(timers_.empty() ? Clock::time_point::max() : timers_.begin()->first);
}

void Loop::set_alarm(Clock::time_point time) {
  alarm_time_ = time;
  itimerspec setting{};  // All zeros switches it off. Setting it also clears it.
  if (time != Clock::time_point::max()) {
    const auto since_boot = std::max<std::chrono::nanoseconds>(time.time_since_epoch(), 1ns);
    setting.it_value = {.tv_sec = since_boot / 1s, .tv_nsec = (since_boot % 1s).count()};
  }
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace farspan::transport
