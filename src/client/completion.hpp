#pragma once

#include <condition_variable>

#include "client/mailbox.hpp"
#include "client/trace/meter.hpp"
#include "transport/loop.hpp"

namespace farspan::client {

/// The end of a transfer or a batch, as those who wait for it see it. Thread-safe.
class Completion {
 public:
  [[nodiscard]] bool done() const { return done_.load(std::memory_order_acquire); }
  /// Whether it was started with a mailbox. Until it is done.
  [[nodiscard]] bool has_notifier() const { return first_listener_.mailbox != nullptr; }
  /// Puts `tag` in `mailbox` once it is done.
  void notify(std::shared_ptr<Mailbox> mailbox, std::uint64_t tag);

  /// Has waits for it counted, those under way too, but for their time before `from`. Call it once.
  void count_waits(trace::Meter& meter, trace::Wait::Reason reason, Clock::time_point from = {});
  /// Has `hook` called just before it is done, while the pool is sure to exist.
  void call_on_ending(void (*hook)(Completion&)) { on_ending_ = hook; }

 protected:
  /// Unless `mailbox` is null, it is notified.
  Completion(std::shared_ptr<Mailbox> mailbox, std::uint64_t tag)
      : first_listener_{std::move(mailbox), tag} {}
  ~Completion() = default;

  /// Whether it was done by `limit`. `loop` does the work, and the caller takes turns at it if it
  /// `helps`.
  bool await(transport::Loop& loop, bool helps, Clock::time_point limit);
  /// Lets go of `lock`, which is on `mutex_`. From then on the region or pool may be gone.
  void complete(std::unique_lock<std::mutex> lock);

  std::mutex mutex_;

 private:
  struct Listener {
    std::shared_ptr<Mailbox> mailbox;
    std::uint64_t tag = 0;
  };

  bool block(transport::Loop& loop, bool helps, Clock::time_point limit);

  void (*on_ending_)(Completion&) = nullptr;
  trace::Wait::Reason reason_;  // This and the next are set before `meter_`.
  Clock::time_point counts_from_;
  std::atomic<trace::Meter*> meter_{nullptr};
  std::condition_variable finished_;
  Listener first_listener_;
  std::vector<Listener> listeners_;  // Guarded by `mutex_` until it is done.
  std::atomic<bool> done_{false};
};

}  // namespace farspan::client
