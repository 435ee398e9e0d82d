#include "node/workers.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"

namespace farspan::node {
namespace {

constexpr std::size_t kBytesPerTask = 1_KiB;
/// Threads retire when some have been to spare for this long.
constexpr Duration kSpareTime = 3s;

}  // namespace

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  if (retired_.joinable()) retired_.join();
}

void Workers::submit(std::function<void()> task, std::size_t bytes) {
  bytes += kBytesPerTask;
  const std::lock_guard lock(mutex_);
  if (queued_bytes_ + bytes > most_queued_bytes_) {
    fail(ErrorCode::busy, "the node has {} requests waiting; try again", queue_.size());
  }
  if (idle_ <= queue_.size() && threads_.size() < most_threads_) {
    std::list<std::thread> fresh(1);
    fresh.front() = start_thread(name_, [this, self = fresh.begin()] { work(self); });
    threads_.splice(threads_.end(), fresh);
  }
  if (idle_ <= queue_.size() + 1) crowded_at_ = Clock::now();
  queue_.push_back({std::move(task), bytes});
  queued_bytes_ += bytes;
  changed_.notify_one();
}

void Workers::work(std::list<std::thread>::iterator self) {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    const auto is_called = [this] { return is_stopping_ || !queue_.empty(); };
    if (threads_.size() == 1) changed_.wait(lock, is_called);
    const bool has_call = changed_.wait_for(lock, kSpareTime, is_called);
    --idle_;
    if (is_stopping_) return;
    if (!has_call && is_spare()) return retire(lock, self);
    if (!has_call) continue;
    Waiting next = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= next.bytes;
    lock.unlock();
    std::exchange(next.task, nullptr)();
    lock.lock();
    if (!is_stopping_ && is_spare()) return retire(lock, self);
  }
}

bool Workers::is_spare() const {
  return idle_ > queue_.size() && Clock::now() - crowded_at_ >= kSpareTime;
}

void Workers::retire(std::unique_lock<std::mutex>& lock, std::list<std::thread>::iterator self) {
  std::thread earlier = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  if (earlier.joinable()) earlier.join();
}

}  // namespace farspan::node
