#include "node/workers.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"

namespace farspan::node {
namespace {

constexpr std::size_t kBytesPerTask = 1_KiB;

}  // namespace

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::submit(std::function<void()> task, std::size_t bytes) {
  bytes += kBytesPerTask;
  const std::lock_guard lock(mutex_);
  if (queued_bytes_ + bytes > most_queued_bytes_) {
    fail(ErrorCode::busy, "the node has {} requests waiting; try again", queue_.size());
  }
  if (idle_ <= queue_.size() && threads_.size() < most_threads_) {
    threads_.push_back(start_thread(name_, [this] { work(); }));
  }
  queue_.push_back({std::move(task), bytes});
  queued_bytes_ += bytes;
  changed_.notify_one();
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    changed_.wait(lock, [this] { return is_stopping_ || !queue_.empty(); });
    --idle_;
    if (is_stopping_) return;
    Waiting next = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= next.bytes;
    lock.unlock();
    std::exchange(next.task, nullptr)();
    lock.lock();
  }
}

}  // namespace farspan::node
