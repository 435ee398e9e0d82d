#include "client/completion.hpp"

namespace farspan::client {

void Completion::notify(std::shared_ptr<Mailbox> mailbox, std::uint64_t tag) {
  const std::lock_guard lock(mutex_);
  if (done()) return mailbox->put(tag);
  listeners_.push_back({std::move(mailbox), tag});
}

void Completion::count_waits(trace::Meter& meter, trace::Wait::Reason reason,
                             Clock::time_point from) {
  reason_ = reason;
  counts_from_ = from;
  meter_.store(&meter, std::memory_order_release);
}

bool Completion::await(transport::Loop& loop, bool helps, Clock::time_point limit) {
  const Clock::time_point since = Clock::now();
  if (since >= limit) return block(loop, helps, limit);  // A look is no wait.
  if (trace::Meter* meter = meter_.load(std::memory_order_acquire)) {
    const trace::Wait wait(meter, reason_, since);
    return block(loop, helps, limit);
  }
  const bool is_done = block(loop, helps, limit);
  if (trace::Meter* meter = meter_.load(std::memory_order_acquire)) {
    const trace::Wait past(meter, reason_, std::max(since, counts_from_));
  }
  return is_done;
}

bool Completion::block(transport::Loop& loop, bool helps, Clock::time_point limit) {
  if (helps) loop.help(done_, limit);
  if (done() || Clock::now() >= limit) return done();
  const transport::Loop::Demand demand(loop);
  std::unique_lock lock(mutex_);
  return finished_.wait_until(lock, limit, [this] { return done(); });
}

void Completion::complete(std::unique_lock<std::mutex> lock) {
  if (on_ending_ != nullptr) on_ending_(*this);
  done_.store(true, std::memory_order_release);
  lock.unlock();
  finished_.notify_all();
  if (first_listener_.mailbox)
    std::exchange(first_listener_.mailbox, nullptr)->put(first_listener_.tag);
  for (const auto& [mailbox, tag] : std::exchange(listeners_, {})) mailbox->put(tag);
}

}  // namespace farspan::client
