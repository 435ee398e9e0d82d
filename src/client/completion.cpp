#include "client/completion.hpp"

namespace farspan::client {

void Completion::notify(std::shared_ptr<Mailbox> mailbox, std::uint64_t tag) {
  const std::lock_guard lock(mutex_);
  if (done()) return mailbox->put(tag);
  listeners_.push_back({std::move(mailbox), tag});
}

bool Completion::await(transport::Loop& loop, bool helps, Clock::time_point limit) {
  if (helps) loop.help(done_, limit);
  if (done() || Clock::now() >= limit) return done();
  const transport::Loop::Demand demand(loop);
  std::unique_lock lock(mutex_);
  return finished_.wait_until(lock, limit, [this] { return done(); });
}

void Completion::complete(std::unique_lock<std::mutex> lock) {
  done_.store(true, std::memory_order_release);
  lock.unlock();
  finished_.notify_all();
  if (first_listener_.mailbox)
    std::exchange(first_listener_.mailbox, nullptr)->put(first_listener_.tag);
  for (const auto& [mailbox, tag] : std::exchange(listeners_, {})) mailbox->put(tag);
}

}  // namespace farspan::client
