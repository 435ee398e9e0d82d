#pragma once

// Waiting for the kernels that use frames.

#include <algorithm>
#include <functional>
#include <vector>

#include "device/backend.hpp"

namespace farspan::paging {

class AllOf final : public device::Event {
 public:
  explicit AllOf(std::vector<std::shared_ptr<Event>> events,
                 std::shared_ptr<Event> one_more = nullptr)
      : events_(std::move(events)) {
    if (one_more) events_.push_back(std::move(one_more));
  }

  bool fired() override {
    return std::all_of(events_.begin(), events_.end(), [](auto& event) { return event->fired(); });
  }

 private:
  std::vector<std::shared_ptr<Event>> events_;
};

/// How long to sleep between looks at what cannot wake a thread, having waited this long.
inline Duration poll_pause(Duration waited) {
  return std::clamp<Duration>(waited / 8, std::chrono::microseconds(10),
                              std::chrono::milliseconds(1));
}

/// Paces a thread that watches words which a kernel writes. It polls for `spin`, and then sleeps.
class Poller {
 public:
  explicit Poller(Duration spin) : spin_(spin) {}

  void note_work() { since_ = Clock::now(); }
  [[nodiscard]] Duration idle_time() const { return Clock::now() - since_; }
  void pause() const;

 private:
  Duration spin_;
  Clock::time_point since_ = Clock::now();
};

/// As device::check_is_one_queue, and it refuses any queue on the host.
void check_queue(Device device, Queue queue);

/// Throws timed_out if it has not fired by `limit`.
void await(device::Event& event, Clock::time_point limit);
/// Likewise, once `progress` has stayed the same for all of `patience`.
void await_progress(device::Event& event, Duration patience,
                    const std::function<std::uint64_t()>& progress);

/// Whether the frames may be freed. If not, it has logged why.
[[nodiscard]] bool await_last_use(AllOf uses, Duration patience) noexcept;
/// Likewise, for the work that is in `queue` now.
[[nodiscard]] bool await_queue(device::Backend& backend, Queue queue, Duration patience) noexcept;

}  // namespace farspan::paging
