#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "farspan/units.hpp"

namespace farspan::node {

/// Runs tasks that block, on threads that come and go as they are needed. Thread-safe.
class Workers {
 public:
  Workers(const char* name, std::size_t most_threads, std::size_t most_queued_bytes = 16_MiB)
      : name_(name), most_threads_(most_threads), most_queued_bytes_(most_queued_bytes) {}
  /// Drops the tasks that have not started, and waits for the rest.
  ~Workers();

  /// `task` must not throw. Throws `busy` if too much is waiting; `bytes` is what the task holds.
  void submit(std::function<void()> task, std::size_t bytes);

 private:
  struct Waiting {
    std::function<void()> task;
    std::size_t bytes = 0;
  };

  void work(std::list<std::thread>::iterator self);
  // These need the lock, and are for a thread that is not counted as idle.
  [[nodiscard]] bool is_spare() const;
  void retire(std::unique_lock<std::mutex>& lock, std::list<std::thread>::iterator self);

  const char* const name_;
  const std::size_t most_threads_;
  const std::size_t most_queued_bytes_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::deque<Waiting> queue_;
  std::size_t queued_bytes_ = 0;
  std::list<std::thread> threads_;
  /// The last that has retired. The next one joins it.
  std::thread retired_;
  /// When a task last left no thread idle.
  Clock::time_point crowded_at_;
  std::size_t idle_ = 0;
  bool is_stopping_ = false;
};

}  // namespace farspan::node
