#include "paging/conveyor.hpp"

#include <utility>

#include "base/log.hpp"
#include "base/system.hpp"

namespace farspan::paging {

Conveyor::Conveyor(device::Backend& backend, std::size_t bytes_each)
    : mover_(backend.make_mover()),
      bytes_each_(bytes_each),
      thread_(start_thread("farspan-tiers", [this] { run(); })) {}

Conveyor::~Conveyor() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  asked_.notify_one();
  thread_.join();
}

Conveyor::Ticket Conveyor::copy(Place to, Place from) {
  const std::lock_guard lock(mutex_);
  waiting_.emplace_back(to, from);
  asked_.notify_one();
  return ++latest_;
}

void Conveyor::wait_until(Ticket ticket, Clock::time_point limit) {
  std::unique_lock lock(mutex_);
  finished_.wait_until(lock, limit, [&] { return has_ended(ticket); });
}

void Conveyor::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    asked_.wait(lock, [this] { return !waiting_.empty() || is_stopping_; });
    if (waiting_.empty()) return;
    const auto copies = std::exchange(waiting_, {});
    lock.unlock();
    try {
      if (!is_broken()) {
        for (const auto& [to, from] : copies)
          mover_->move(to.device, to.data, from.device, from.data, bytes_each_);
        mover_->finish();
      }
    } catch (const std::exception& error) {
      log::warning("a cache goes on without its tiers: {}", error.what());
      failed_from_ = ended_ + 1;
    }
    lock.lock();
    ended_ += copies.size();
    finished_.notify_all();
  }
}

}  // namespace farspan::paging
