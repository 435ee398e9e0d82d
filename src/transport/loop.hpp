#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"
#include "farspan/units.hpp"

namespace farspan::transport {

/// The most that one callback moves before the loop's other work gets its turn.
inline constexpr std::size_t kTurnBytes = 1_MiB;

/// An event loop that any thread can take a turn at.
///
/// It has a thread of its own, so work goes on when nobody waits. A thread that waits for a result
/// runs the loop itself instead, which saves two context switches a request; the loop's thread then
/// stands aside until a millisecond after the last such turn.
///
/// One thread has the turn at a time, and what runs "on the loop" needs no lock. Callbacks must not
/// block or throw. Watchers, timers and chores are made and destroyed on the loop or while it is
/// stopped.
class Loop {
 public:
  class Watcher {
   public:
    /// `events` is only a hint: it may be stale, or meant for an earlier owner of the descriptor.
    virtual void on_ready(std::uint32_t events) = 0;
    /// Reads without having been told that there is something. Returns whether there was.
    virtual bool try_receive() { return false; }

   protected:
    ~Watcher() = default;
  };

  /// A source of events that is polled without a system call, and wakes the loop only if asked to.
  class Poller {
   public:
    /// Handles what is there, and returns whether there was anything.
    virtual bool poll() = 0;
    /// Whether something may come that would not wake the loop.
    [[nodiscard]] virtual bool is_expecting() const = 0;
    /// Makes sure that it would, or else schedules a chore.
    virtual void prepare_to_sleep() = 0;

   protected:
    ~Poller() = default;
  };

  class Timer {
   public:
    Timer(Loop& loop, std::function<void()> action) : loop_(loop), action_(std::move(action)) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { cancel(); }

    /// Fires once at `time`, or sooner if it is already set to.
    void fire_by(Clock::time_point time);
    void cancel();

   private:
    friend class Loop;
    Loop& loop_;
    std::function<void()> action_;
    std::optional<std::multimap<Clock::time_point, Timer*>::iterator> entry_;
  };

  /// Work that is put off until the current callback has returned.
  class Chore {
   public:
    Chore(Loop& loop, std::function<void()> action) : loop_(loop), action_(std::move(action)) {}
    Chore(const Chore&) = delete;
    Chore& operator=(const Chore&) = delete;
    ~Chore();

    /// Runs it as soon as possible.
    void schedule() {
      schedule_lazily();
      loop_.urgent_ = true;
    }
    /// Runs it on the next turn, without causing one. For when an event is sure to come.
    void schedule_lazily() {
      if (!std::exchange(queued_, true)) loop_.chores_.push_back(this);
    }

   private:
    friend class Loop;
    Loop& loop_;
    std::function<void()> action_;
    bool queued_ = false;
  };

  /// While one exists the loop's thread does not stand aside. Any thread.
  class Demand {
   public:
    explicit Demand(Loop& loop);
    Demand(const Demand&) = delete;
    Demand& operator=(const Demand&) = delete;
    ~Demand() { --loop_.demand_; }

   private:
    Loop& loop_;
  };

  /// Starts the thread. `spin` is how long to poll for an event that is expected.
  Loop(const char* name, Duration spin);
  ~Loop() { stop(); }
  /// Joins the thread. What has been posted and not yet run is dropped. Not on the loop.
  void stop();

  /// Its own thread, until it is stopped.
  [[nodiscard]] pthread_t thread() { return thread_.native_handle(); }

  /// Runs `task` on the loop later. Any thread.
  void post(std::function<void()> task);

  /// Runs `task` on the loop now, if nobody has the turn. Not on the loop.
  template <class Task>
  [[nodiscard]] bool try_run(Task&& task) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    task();
    if (urgent_) run_chores();
    hand_back();
    return true;
  }

  /// Takes turns until `done` is set, `limit` passes or nothing has happened for the spin time.
  /// Not on the loop.
  void help(const std::atomic<bool>& done, Clock::time_point limit);

  // On the loop only.
  void watch(int fd, std::uint32_t events, Watcher& watcher);
  void unwatch(int fd);
  /// The next event is likely to be input on `fd`. Whoever polls tries that socket directly, which
  /// saves a system call, and the loop's own thread polls for a moment if `soon`.
  void expect_input(int fd, bool soon) {
    likely_fd_ = fd;
    expects_more_ |= soon;
  }
  /// They are polled in the order in which they were added.
  void add_poller(Poller& poller) { pollers_.push_back(&poller); }
  void remove_poller(Poller& poller) { std::erase(pollers_, &poller); }
  /// The loop's own thread polls for a moment before it sleeps.
  void expect_more() { expects_more_ = true; }
  /// How many requests of all its links await a reply.
  [[nodiscard]] std::size_t unanswered() const { return unanswered_; }
  void count_requests(std::ptrdiff_t change) { unanswered_ += change; }
  /// Whether its thread will take a turn within a millisecond, even if no event comes.
  [[nodiscard]] bool is_awake() const { return !sleeping_; }

 private:
  void run();
  bool stand_aside();
  std::span<const epoll_event> collect(std::span<epoll_event> room, int timeout_ms) const;
  bool try_turn(bool is_only_one);
  bool poll(bool is_thorough = false);
  [[nodiscard]] bool is_any_poller_expecting() const;
  bool run_pollers();
  void spin();
  bool handle(std::span<const epoll_event> events);
  bool run_inbox();
  bool run_chores();
  void run_timers();
  void set_alarm(Clock::time_point time);
  void hand_back();

  const Duration spin_;
  Descriptor epoll_;
  Descriptor alarm_;
  Bell bell_;

  std::mutex turn_;
  std::vector<Watcher*> watchers_;  // By descriptor. This group is guarded by `turn_`.
  std::vector<Chore*> chores_;
  std::vector<std::function<void()>> tasks_;
  std::multimap<Clock::time_point, Timer*> timers_;
  Clock::time_point alarm_time_ = Clock::time_point::max();
  bool urgent_ = false;
  bool expects_more_ = false;
  int likely_fd_ = -1;
  std::vector<Poller*> pollers_;
  unsigned polls_ = 0;
  std::size_t unanswered_ = 0;

  std::mutex inbox_mutex_;
  std::condition_variable needed_;
  std::vector<std::function<void()>> inbox_;  // Guarded by `inbox_mutex_`.

  std::atomic<bool> has_inbox_{false};
  std::atomic<bool> sleeping_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<unsigned> demand_{0};
  std::atomic<Clock::time_point> helped_at_{};
  std::thread thread_;
};

}  // namespace farspan::transport
